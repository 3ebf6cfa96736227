// Follows a workload's output from near its end, a bounded piece at a time.

import { paused } from "./live.js";

const PIECE_BYTES = 64 * 1024;
const MOST_BYTES_SHOWN = 2 * 1024 * 1024;
const PAUSE_MS = 1000;
const LONGEST_PAUSE_MS = 5000;
const TERMINAL_CODES = /\x1b\[[0-9;?]*[A-Za-z]/g;

const panel = document.getElementById("output");
const words = panel.dataset;
const screen = panel.querySelector("pre");
const status = panel.querySelector("[data-status]");
const form = panel.querySelector("form");
const { task, attempt, stream, earlier } = form.elements;

let view; // replaced whenever the reader chooses another file, which stops the old one's loop
let wake = () => {};

// As a terminal would leave it: without colour codes, and with only the last state of a progress bar.
function plain(text) {
  const lastState = (line) => line.split("\r").findLast(Boolean) ?? "";
  return text.replace(TERMINAL_CODES, "").split("\n").map(lastState).join("\n");
}

async function read(range) {
  const query = new URLSearchParams({ stream: stream.value, attempt: attempt.value, task: task.value, ...range });
  const response = await fetch(`${panel.dataset.url}?${query}`, { headers: { Accept: "application/json" } });
  const piece = await response.json();
  return response.ok ? piece : { error: piece.error, lasting: response.status < 500 };
}

function say(news) {
  if (status.textContent !== news) status.textContent = news;
}

function offerChoices(piece) {
  if (piece.has_stderr) stream.parentElement.hidden = false;
  if (piece.task !== null) {
    task.parentElement.hidden = false;
    task.placeholder = piece.task;
  }
  if (piece.attempts.length > 1 && attempt.length !== piece.attempts.length + 1) {
    const chosen = attempt.value;
    attempt.replaceChildren(new Option(words.latest, ""), ...piece.attempts.map((number) => new Option(number)));
    attempt.value = chosen;
    attempt.parentElement.hidden = false;
  }
}

function append(piece) {
  const following = screen.scrollHeight - screen.scrollTop - screen.clientHeight < 40;
  const text = view.unfinished + piece.text;
  const cut = text.lastIndexOf("\n") + 1;
  view.unfinished = text.slice(cut).slice(-PIECE_BYTES);
  // Finished lines get a node of their own, so that a selection in them survives.
  if (cut) screen.lastChild.before(plain(text.slice(0, cut)));
  screen.lastChild.data = plain(view.unfinished);
  view.start ??= piece.offset;
  view.next = piece.next_offset;
  view.file = piece.file;
  earlier.hidden = view.start === 0;
  if (following) screen.scrollTop = screen.scrollHeight;
  return following;
}

async function follow() {
  const mine = (view = { unfinished: "" });
  let pause = PAUSE_MS;
  screen.replaceChildren("");
  earlier.hidden = true;
  say(words.loading);
  while (view === mine) {
    const lost = { error: words.lost };
    const piece = await read({ offset: view.next ?? -PIECE_BYTES }).catch(() => lost);
    if (view !== mine) return;
    if (piece.error) {
      say(piece.error);
      if (piece.lasting) return;
    } else {
      offerChoices(piece);
      if (view.file && (piece.file !== view.file || piece.size < view.next)) return follow();
      const following = piece.file && append(piece);
      if (piece.complete) return say(piece.size ? words.complete : words.empty);
      if (following && piece.size - view.start > MOST_BYTES_SHOWN) return follow();
      say(piece.file ? words.following : words.waiting);
      if (following && piece.text && piece.next_offset < piece.size) continue;
    }
    pause = piece.text ? PAUSE_MS : Math.min(pause * 1.3, LONGEST_PAUSE_MS);
    do await new Promise((resolve) => setTimeout((wake = resolve), pause));
    while (document.hidden || paused);
  }
}

earlier.addEventListener("click", async () => {
  const mine = view;
  const end = view.start;
  const offset = Math.max(0, end - PIECE_BYTES);
  const piece = await read({ offset, limit: end - offset }).catch(() => ({ error: words.unread }));
  if (view !== mine || view.start !== end) return;
  if (piece.error) return say(piece.error);
  screen.prepend(plain(piece.text));
  screen.scrollTop = 0;
  view.start = offset;
  earlier.hidden = offset === 0;
});

form.addEventListener("change", follow);
form.addEventListener("submit", (event) => event.preventDefault());
document.body.addEventListener("refresh", () => wake());
follow();
