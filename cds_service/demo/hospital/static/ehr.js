// Forms are sent in place, so that the app in the side panel stays as it is. Without this script they
// load whole pages, and the app opens in a window.
"use strict";

const byId = (id) => document.getElementById(id);
const panel = byId("panel");
const unanswered = new Set();
let sending = Promise.resolve();
let nextLook, noticeEnds, openedBy;

function say(text, refused) {
  const notice = byId("notice");
  notice.textContent = text;
  notice.classList.toggle("refused", refused);
  clearTimeout(noticeEnds);
  noticeEnds = setTimeout(() => (notice.textContent = ""), refused ? 12000 : 6000);
}

function show(page) {
  const old = byId("workspace");
  const focused = old.contains(document.activeElement) ? document.activeElement : null;
  const typed = [...old.querySelectorAll("[data-keep]")];
  old.replaceWith(page.getElementById("workspace"));
  for (const { id, value } of typed) if (byId(id)) byId(id).value = value;
  if (focused) {
    const heir = byId(focused.id) ?? byId(focused.closest(".card")?.id) ?? byId("cards");
    heir.focus();
  }
  const notice = page.getElementById("notice");
  if (notice.textContent) say(notice.textContent, notice.classList.contains("refused"));
}

async function send(form, body) {
  form.setAttribute("aria-busy", "true");
  try {
    const response = await fetch(location.pathname, { method: "POST", body });
    if (response.status !== 204) {
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      if (!response.ok) return fail(form, page.querySelector(".lead")?.textContent ?? "That failed.");
      show(page);
    }
    lookAgain();
  } catch {
    fail(form, "The sample EHR did not answer. Is the demo still running?");
  } finally {
    form.removeAttribute("aria-busy");
  }
}

function fail(form, text) {
  const working = form.querySelector(".working");
  if (working) Object.assign(working, { className: "", textContent: `Not checked. ${text}` });
  say(text, true);
}

function lookAgain() {
  clearTimeout(nextLook);
  const form = document.querySelector("form[data-after]");
  if (form) nextLook = setTimeout(() => form.requestSubmit(), Number(form.dataset.after));
}

function openPanel(link) {
  const url = new URL(link.href);
  url.searchParams.set("panel", "");
  const frame = document.createElement("iframe");
  frame.title = "Chartside";
  frame.allow = `microphone ${panel.dataset.app}; clipboard-write ${panel.dataset.app}`;
  frame.src = url;
  panel.querySelector("iframe")?.remove();
  panel.append(frame);
  panel.hidden = false;
  panel.focus();
  openedBy = link;
}

function closePanel() {
  panel.querySelector("iframe")?.remove();
  panel.hidden = true;
  (openedBy?.isConnected ? openedBy : byId("cards")).focus();
}

if (panel) {
  document.addEventListener("submit", (event) => {
    event.preventDefault();
    const body = new URLSearchParams(new FormData(event.target, event.submitter));
    const form = event.target;
    if (unanswered.has(String(body))) return; // a double click
    unanswered.add(String(body));
    sending = sending.then(() => send(form, body)).then(() => unanswered.delete(String(body)));
  });
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[data-panel]");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    openPanel(link);
  });
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape" && !panel.hidden) closePanel();
  });
  byId("close").addEventListener("click", closePanel);
  byId("widen").addEventListener("click", (event) => {
    event.currentTarget.setAttribute("aria-pressed", panel.classList.toggle("wide"));
  });
  lookAgain();
}
