// Small behaviours that any page asks for with a data- attribute.

import { paused } from "./live.js";
import "./navigation.js";

const words = document.querySelector(".shell").dataset;

document.addEventListener("click", (event) => {
  const risky = event.target.closest("[data-confirm]");
  if (risky && !confirm(risky.dataset.confirm)) event.preventDefault();

  const fold = event.target.closest("[data-unfold]");
  fold?.setAttribute("aria-expanded", fold.ariaExpanded !== "true");

  const copier = event.target.closest("[data-copy]");
  if (copier) copy(document.getElementById(copier.dataset.copy), copier.querySelector("span"));
});

async function copy(source, label) {
  label.dataset.usual ??= label.textContent;
  label.ariaLive = "polite";
  try {
    await navigator.clipboard.writeText(source.textContent);
    label.textContent = words.copied;
  } catch {
    // The clipboard is closed to a page that came without TLS.
    getSelection().selectAllChildren(source);
    label.textContent = words.selected;
  }
  setTimeout(() => (label.textContent = label.dataset.usual), 2000);
}

document.addEventListener("change", (event) => {
  event.target.closest("[data-reveal-on-change]")?.querySelector("[hidden]")?.removeAttribute("hidden");
});

// A browser can't point at a bad field inside a closed section.
document.addEventListener("invalid", (event) => event.target.closest("details")?.setAttribute("open", ""), true);
document.querySelector("[data-long-form] [aria-invalid]")?.focus();

// Otherwise a reload would send the form again.
if (document.querySelector("[data-shown-once]")) history.replaceState(null, "", location.href);

const origins = new WeakMap();
const twoDigits = (number) => String(Math.floor(number)).padStart(2, "0");
setInterval(() => {
  for (const clock of document.querySelectorAll("[data-seconds]")) {
    if (!origins.has(clock)) origins.set(clock, Date.now() - 1000 * clock.dataset.seconds - 1000);
    if (paused) continue;
    const seconds = Math.round((Date.now() - origins.get(clock)) / 1000);
    clock.textContent = `${Math.floor(seconds / 3600)}:${twoDigits((seconds / 60) % 60)}:${twoDigits(seconds % 60)}`;
  }
}, 1000);
