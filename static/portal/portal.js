// Small behaviours that any page asks for with a data- attribute.

import "./live.js";

document.addEventListener("click", (event) => {
  const risky = event.target.closest("[data-confirm]");
  if (risky && !confirm(risky.dataset.confirm)) event.preventDefault();

  const copier = event.target.closest("[data-copy]");
  if (copier) copy(document.getElementById(copier.dataset.copy), copier.querySelector("span"));

  const menu = document.querySelector(".account[open]");
  if (menu && !menu.contains(event.target)) menu.open = false;
});

async function copy(source, label) {
  try {
    await navigator.clipboard.writeText(source.textContent);
    label.textContent = "Copied";
  } catch {
    // The clipboard is closed to a page that came without TLS.
    getSelection().selectAllChildren(source);
    label.textContent = "Selected";
  }
  setTimeout(() => (label.textContent = "Copy"), 2000);
}

document.addEventListener("change", (event) => {
  event.target.closest("[data-reveal-on-change]")?.querySelector("[hidden]")?.removeAttribute("hidden");
});

// A browser can't point at a bad field inside a closed section.
document.addEventListener("invalid", (event) => event.target.closest("details")?.setAttribute("open", ""), true);
document.querySelector("[data-long-form] [aria-invalid]")?.focus();

// Otherwise a reload would send the form again.
if (document.querySelector("[data-shown-once]")) history.replaceState(null, "", location.href);

// On a phone the navigation scrolls sideways.
const current = document.querySelector(".sidebar [aria-current]");
if (current) current.parentElement.scrollLeft = current.offsetLeft - innerWidth / 3;

const origins = new WeakMap();
const twoDigits = (number) => String(Math.floor(number)).padStart(2, "0");
setInterval(() => {
  for (const clock of document.querySelectorAll("[data-seconds]")) {
    if (!origins.has(clock)) origins.set(clock, Date.now() - 1000 * clock.dataset.seconds - 1000);
    const seconds = Math.round((Date.now() - origins.get(clock)) / 1000);
    clock.textContent = `${Math.floor(seconds / 3600)}:${twoDigits((seconds / 60) % 60)}:${twoDigits(seconds % 60)}`;
  }
}, 1000);
