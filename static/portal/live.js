// The page's WebSocket. It brings the map, and fires "refresh" on the body, on which htmx fetches the other parts.

const SILENCE_MS = 50_000; // the server speaks every 20 s
const LONGEST_WAIT_MS = 10_000;

const indicator = document.querySelector("[data-socket]");
const map = document.getElementById("map");
const pause = document.querySelector("[data-pause]");
let failures = 0;
let connection = "";
let undrawn = null; // the newest map, while paused
let retry = null;
export let paused = false;

function refresh() {
  if (!document.hidden && !paused) document.body.dispatchEvent(new Event("refresh"));
}

// Don't take text from under someone who is copying it. A later refresh catches up.
document.addEventListener("htmx:oobBeforeSwap", spareSelection);
document.addEventListener("htmx:beforeSwap", (event) => event.detail.requestConfig.verb === "get" && spareSelection(event));

function spareSelection({ detail }) {
  const selection = getSelection();
  if (!selection.isCollapsed && detail.target.contains(selection.anchorNode)) detail.shouldSwap = false;
}

function show(now = connection) {
  connection = now;
  const state = paused ? "paused" : connection;
  if (!state || indicator.dataset.state === state) return;
  indicator.dataset.state = state;
  indicator.textContent = indicator.dataset[state];
}

function drawMap(html) {
  undrawn = paused ? html : null;
  if (paused) return;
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
    show("closed");
    const wait = Math.min(500 * 2 ** failures++, LONGEST_WAIT_MS) * (0.5 + Math.random() / 2);
    retry = setTimeout(tryAgain, wait);
  }

  socket.onclose = reconnect;
  socket.onmessage = (event) => {
    const update = JSON.parse(event.data);
    failures = 0;
    clearTimeout(watchdog);
    watchdog = setTimeout(reconnect, SILENCE_MS);
    show("open");
    if (update.map) drawMap(update.map);
    if (update.refresh) refresh();
  };
}

function tryAgain() {
  clearTimeout(retry);
  retry = null;
  refresh(); // this is also how a page learns that its viewer has been signed out
  connect();
}

pause?.addEventListener("click", () => {
  pause.setAttribute("aria-pressed", (paused = !paused));
  show(connection || "closed");
  if (undrawn) drawMap(undrawn);
  refresh();
});

if (indicator) {
  connect();
  addEventListener("online", () => retry && tryAgain());
  document.addEventListener("visibilitychange", refresh);
}

map?.addEventListener("pointerover", (event) => {
  const href = event.target.closest("a")?.href;
  for (const gpu of map.querySelectorAll("a")) gpu.classList.toggle("related", gpu.href === href);
});
