// The playground. The conversation lives here alone, and what a model says is only ever set as text.

const form = document.getElementById("playground");
const NEAR_THE_END = 80; // pixels
const words = document.getElementById("exchange")?.dataset;
const language = document.documentElement.lang;
const count = new Intl.NumberFormat(language);
const tenths = new Intl.NumberFormat(language, { minimumFractionDigits: 1, maximumFractionDigits: 1 });
const fill = (text, values) => text.replace(/{(\w+)}/g, (_, name) => values[name]);

// A piece may end anywhere, even inside a character.
async function* eventsIn(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let piece = await reader.read(); !piece.done; piece = await reader.read()) {
    const lines = (rest + piece.value).split("\n");
    rest = lines.pop();
    for (const line of lines) if (line.startsWith("data:")) yield JSON.parse(line.slice(5));
  }
}

async function* answerTo(turns, signal) {
  const body = new URLSearchParams(new FormData(form));
  for (const turn of turns) body.append("turn", turn);
  const headers = { Accept: "application/json" };
  const response = await fetch(form.action, { method: "POST", body, headers, signal, redirect: "manual" });
  if (response.ok) yield* eventsIn(response);
  else if (response.headers.get("Content-Type") === "application/json") yield await response.json();
  else if (response.status === 0 || response.status === 403) yield { error: words.signedOut };
  else yield { error: fill(words.failed, { status: response.status }) };
}

function duration(ms) {
  return ms < 1000 ? `${Math.round(ms)} ms` : `${tenths.format(ms / 1000)} s`;
}

function figures({ began, first, last, usage, finish, stopped }) {
  const flowing = usage?.output > 1 && last - first > 100;
  return [
    stopped && words.stopped,
    finish === "length" && words.limit,
    first && fill(words.first, { time: duration(first - began) }),
    usage && fill(words.tokens, { input: count.format(usage.input), output: count.format(usage.output) }),
    flowing && fill(words.rate, { tokens: count.format(Math.round((1000 * (usage.output - 1)) / (last - first))) }),
  ].filter(Boolean).join(" · ");
}

function start() {
  const { clear, message, model, project, send, stop } = form.elements;
  const log = document.getElementById("turns");
  const state = document.getElementById("model-state");
  const invitation = log.firstElementChild;
  let turns = [];
  let request = null;

  function keepingTheEnd(change) {
    const following = log.scrollHeight - log.scrollTop - log.clientHeight < NEAR_THE_END;
    change();
    if (following) log.scrollTop = log.scrollHeight;
  }

  function showWaiting() {
    const waiting = log.querySelector(".waiting");
    if (!waiting) return;
    const now = state.querySelector("[data-state]")?.dataset.state;
    const detail = now === "unloaded" ? "" : state.querySelector("[data-status]")?.textContent;
    const cold = ["unloaded", "inspecting", "loading"].includes(now) && waiting.dataset.model === model.value;
    waiting.textContent = cold ? `${words.loading} ${detail}` : words.waiting;
  }

  function setBusy(controller) {
    const hadFocus = [send, stop].includes(document.activeElement);
    request = controller;
    log.ariaBusy = send.hidden = Boolean(controller);
    stop.hidden = !controller;
    if (hadFocus) message.focus();
  }

  function addExchange(question) {
    const exchange = document.getElementById("exchange").content.firstElementChild.cloneNode(true);
    exchange.querySelector(".asked").textContent = question;
    exchange.querySelector("[data-model]").textContent = exchange.querySelector(".waiting").dataset.model = model.value;
    invitation.remove();
    log.append(exchange);
    showWaiting();
    log.scrollTop = log.scrollHeight;
    clear.disabled = false;
    return exchange;
  }

  async function ask(question) {
    const conversation = turns;
    const exchange = addExchange(question);
    const part = (selector) => exchange.querySelector(selector);
    const [text, reasoning] = ["[data-text]", "[data-reasoning]"].map((name) => part(name).appendChild(new Text()));
    const seen = { began: performance.now() };
    setBusy(new AbortController());
    try {
      for await (const event of answerTo([...conversation, question], request.signal)) {
        Object.assign(seen, event);
        if (!event.text && !event.reasoning) continue;
        seen.last = performance.now();
        seen.first ??= seen.last;
        keepingTheEnd(() => {
          part(".waiting")?.remove();
          if (event.text) text.appendData(event.text);
          if (event.reasoning) reasoning.appendData(event.reasoning);
          part("details").hidden = !reasoning.length;
        });
      }
    } catch {
      seen.stopped = request.signal.aborted;
    }
    if (!seen.done && !seen.stopped) seen.error ??= words.lost;
    keepingTheEnd(() => {
      part(".waiting")?.remove();
      part("[data-figures]").textContent = figures(seen);
      part(".notice p").textContent = seen.error ?? "";
      part(".notice").hidden = !seen.error;
    });
    // Chat templates insist on turns that alternate, so a question with no answer goes back to the box.
    if (text.length) conversation.push(question, text.data);
    else if (conversation === turns && !message.value) message.value = question;
    setBusy(null);
    document.body.dispatchEvent(new Event("refresh")); // for the budget
  }

  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const question = message.value.trim();
    if (request || !question) return message.focus();
    message.value = "";
    ask(question);
  });
  message.addEventListener("keydown", (event) => {
    if (event.key === "Escape") request?.abort();
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    event.preventDefault();
    form.requestSubmit();
  });
  stop.addEventListener("click", () => request?.abort());
  clear.addEventListener("click", () => {
    request?.abort();
    turns = [];
    log.replaceChildren(invitation);
    message.focus();
    clear.disabled = true;
  });
  state.addEventListener("htmx:afterSwap", showWaiting);
  form.addEventListener("change", () => {
    history.replaceState(null, "", `?${new URLSearchParams({ model: model.value, project: project.value })}`);
  });
}

if (form) start();
