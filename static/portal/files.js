// Uploads in pieces, one file after another, so that no request is large and a lost one can be sent again.

const TRIES = 5;
const form = document.getElementById("upload");
const unfinished = new Set();
let waiting = 0;
let queue = Promise.resolve();

class Refusal extends Error {}

function headers() {
  return { Accept: "application/json", "X-CSRFToken": form.elements.csrfmiddlewaretoken.value };
}

async function call(url, options, tries) {
  for (let attempt = 1; ; attempt++) {
    try {
      const response = await fetch(url, { ...options, headers: headers() });
      const reply = await response.json();
      if (response.ok) return reply;
      if (response.status !== 503 || attempt === tries) throw new Refusal(reply.error);
    } catch (error) {
      if (error instanceof Refusal || options.signal?.aborted || attempt === tries) throw error;
    }
    await new Promise((resolve) => setTimeout(resolve, 500 * 2 ** attempt));
  }
}

function abandon(url) {
  return fetch(url, { method: "DELETE", headers: headers(), keepalive: true }).catch(() => {});
}

async function send(file, overwrite, progress, signal) {
  signal.throwIfAborted();
  const body = new URLSearchParams({ name: file.name, size: file.size, overwrite });
  let upload = await call(form.dataset.start, { method: "POST", body }, 1);
  unfinished.add(upload.url);
  try {
    while (!upload.done) {
      const piece = await file.slice(upload.received, upload.received + upload.piece).arrayBuffer();
      // A piece that is on its way isn't called back, so that "Cancelled" never stands beside a saved file.
      signal.throwIfAborted();
      upload = await call(`${upload.url}?offset=${upload.received}`, { method: "PUT", body: piece }, TRIES);
      progress.value = upload.received / file.size;
    }
  } finally {
    unfinished.delete(upload.url);
    if (!upload.done) await abandon(upload.url);
  }
}

async function refresh() {
  const fresh = new DOMParser().parseFromString(await (await fetch(location.href)).text(), "text/html");
  for (const id of ["files-list", "files-use"]) {
    const part = fresh.getElementById(id);
    if (part) document.getElementById(id).replaceWith(part);
  }
}

function enqueue(file) {
  const item = form.querySelector("template").content.firstElementChild.cloneNode(true);
  const [name, progress, cancel, outcome] = item.children;
  const [controller, overwrite] = [new AbortController(), form.elements.overwrite.checked];
  const list = document.getElementById("transfers");
  name.textContent = progress.ariaLabel = file.name;
  cancel.addEventListener("click", () => controller.abort());
  list.hidden = false;
  list.append(item);
  waiting++;
  queue = queue.then(async () => {
    try {
      await send(file, overwrite, progress, controller.signal);
      outcome.textContent = form.dataset.done;
    } catch (error) {
      const cancelled = controller.signal.aborted;
      item.classList.toggle("failed", !cancelled);
      outcome.textContent = error instanceof Refusal ? error.message : form.dataset[cancelled ? "cancelled" : "failed"];
    }
    if (document.activeElement === cancel) form.elements.files.focus();
    progress.hidden = cancel.hidden = true;
    outcome.hidden = false;
    if (--waiting === 0) await refresh().catch(() => {});
  });
}

if (form) {
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    [...form.elements.files.files].forEach(enqueue);
    form.elements.files.value = "";
  });
  for (const type of ["dragover", "dragleave", "drop"]) {
    document.addEventListener(type, (event) => {
      if (!event.dataTransfer.types.includes("Files")) return;
      event.preventDefault();
      document.body.classList.toggle("dropping", type === "dragover");
      if (type === "drop") [...event.dataTransfer.files].forEach(enqueue);
    });
  }
  addEventListener("beforeunload", (event) => waiting && event.preventDefault());
  addEventListener("pagehide", () => unfinished.forEach(abandon));
}
