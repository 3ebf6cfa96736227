// The page's WebSocket. It brings the map, and fires "refresh" on the body, on which htmx fetches the other parts.

const SILENCE_MS = 50_000; // the server speaks every 20 s
const LONGEST_WAIT_MS = 10_000;

const indicator = document.querySelector("[data-socket]");
const map = document.getElementById("map");
let failures = 0;

function refresh() {
  if (!document.hidden) document.body.dispatchEvent(new Event("refresh"));
}

// Don't take text from under someone who is copying it. A later refresh catches up.
document.addEventListener("htmx:oobBeforeSwap", spareSelection);
document.addEventListener("htmx:beforeSwap", (event) => event.detail.requestConfig.verb === "get" && spareSelection(event));

function spareSelection({ detail }) {
  const selection = getSelection();
  if (!selection.isCollapsed && detail.target.contains(selection.anchorNode)) detail.shouldSwap = false;
}

function show(state, words) {
  if (indicator.dataset.state === state) return;
  indicator.dataset.state = state;
  indicator.textContent = words;
}

function drawMap(html) {
  const focused = map.contains(document.activeElement) && document.activeElement.id;
  map.innerHTML = html;
  if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
}

function connect() {
  const socket = new WebSocket(location.origin.replace(/^http/, "ws") + indicator.dataset.socket);
  let watchdog = setTimeout(reconnect, SILENCE_MS);

  function reconnect() {
    clearTimeout(watchdog);
    socket.onmessage = socket.onclose = null;
    socket.close();
    show("closed", "Reconnecting");
    const wait = Math.min(500 * 2 ** failures++, LONGEST_WAIT_MS) * (0.5 + Math.random() / 2);
    setTimeout(() => {
      refresh(); // this is also how a page learns that its viewer has been signed out
      connect();
    }, wait);
  }

  socket.onclose = reconnect;
  socket.onmessage = (event) => {
    const update = JSON.parse(event.data);
    failures = 0;
    clearTimeout(watchdog);
    watchdog = setTimeout(reconnect, SILENCE_MS);
    show("open", "Live");
    if (update.map) drawMap(update.map);
    if (update.refresh) refresh();
  };
}

if (indicator) {
  connect();
  document.addEventListener("visibilitychange", refresh);
}

map?.addEventListener("pointerover", (event) => {
  const href = event.target.closest("a")?.href;
  for (const gpu of map.querySelectorAll("a")) gpu.classList.toggle("related", gpu.href === href);
});
