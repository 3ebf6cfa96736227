// live.js puts each update in the template #map. The page is patched from there, and not replaced, so that
// opened details, the focus, a selection and a click that is under way all outlast an update.

const board = document.getElementById("board");
const update = document.getElementById("map").content;
const indicator = document.querySelector("[data-socket]");

const alike = (old, fresh) => old.nodeName === fresh.nodeName && old.id === fresh.id;

function patch(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  patchChildren(old, fresh);
}

function patchChildren(parent, fresh) {
  let next = parent.firstChild;
  for (const child of fresh.childNodes) {
    const old = child.id ? [...parent.children].find((each) => alike(each, child)) : next && alike(next, child) && next;
    if (!old) {
      parent.insertBefore(document.importNode(child, true), next);
      continue;
    }
    if (old === next) next = next.nextSibling;
    else parent.insertBefore(old, next);
    patch(old, child);
  }
  while (next?.nextSibling) next.nextSibling.remove();
  next?.remove();
}

new MutationObserver(() => patchChildren(board, update)).observe(update, { childList: true });

// A socket that won't open may mean that the viewer has been signed out, or is no longer staff.
document.body.addEventListener("refresh", async () => {
  if (indicator.dataset.state !== "closed") return;
  const answer = await fetch(location.href, { method: "HEAD", redirect: "manual" }).catch(() => null);
  if (answer?.type === "opaqueredirect") location.reload();
});
