// Every page works without this script. It adds:
//   <div id=… data-refresh=URL>   is replaced by the element of that id at URL, for as long as that asks to be.
//   <form id=… data-swap>         is sent in the background, and replaced by the form of that id in the answer.
//   <div hidden data-show-after=SECONDS>   appears on a page that has been left open.
// After a replacement, the text of a [data-announce] within is read out, and "chartside:swapped" bubbles from it.
"use strict";

(() => {
  const FIRST_WAIT = 1000;
  const LONGEST_WAIT = 10000;
  const FOCUSABLE = "a[href], button, summary, input, select, textarea";
  const served = new Map();

  async function fetchPage(url, options) {
    const response = await fetch(url, { headers: { Accept: "text/html" }, ...options });
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    return { status: response.status, page };
  }

  function announce(text) {
    const announcer = document.getElementById("announcer");
    if (text && announcer.textContent !== text) announcer.textContent = text;
  }

  // What the reader has opened stays open, and the keyboard stays where it was.
  function swap(old, fresh) {
    for (const details of old.querySelectorAll("details[id]")) {
      fresh.querySelector(`#${CSS.escape(details.id)}`)?.toggleAttribute("open", details.open);
    }
    const focused = old.contains(document.activeElement) ? document.activeElement : null;
    old.replaceWith(fresh);
    if (focused) {
      const same = (each) =>
        focused.id ? each.id === focused.id : each.tagName === focused.tagName && each.textContent === focused.textContent;
      [...fresh.querySelectorAll(FOCUSABLE)].find(same)?.focus({ preventScroll: true });
      if (!fresh.contains(document.activeElement)) {
        fresh.tabIndex = -1;
        fresh.focus({ preventScroll: true });
      }
    }
    announce(fresh.querySelector("[data-announce]")?.textContent.trim());
    fresh.dispatchEvent(new CustomEvent("chartside:swapped", { bubbles: true }));
  }

  function complain(element, text) {
    element.querySelector(":scope > .trouble")?.remove();
    if (!text) return;
    const notice = Object.assign(document.createElement("p"), { className: "notice failed trouble", textContent: text });
    element.prepend(notice);
    announce(text);
  }

  function stopText(page) {
    return [...page.querySelectorAll(".stop h1, .stop h1 + p")].map((each) => each.textContent).join(". ");
  }

  async function follow(id) {
    let wait = FIRST_WAIT;
    let failures = 0;
    for (;;) {
      await new Promise((resolve) => setTimeout(resolve, wait));
      const element = document.getElementById(id);
      if (!element?.dataset.refresh) return;
      if (document.hidden) continue;
      wait = Math.min(wait * 1.25, LONGEST_WAIT);
      const { status, page } = await fetchPage(element.dataset.refresh).catch(() => ({ status: 503 }));
      const fresh = page?.getElementById(id);
      if (fresh) {
        failures = 0;
        complain(element, "");
        if (fresh.outerHTML === served.get(id)) continue;
        served.set(id, fresh.outerHTML);
        swap(element, fresh);
        wait = FIRST_WAIT;
      } else if (status === 204) {
        failures = 0;
        complain(element, "");
      } else if (status < 500) {
        return complain(element, `This is no longer being updated. ${stopText(page)}`);
      } else if (++failures >= 3) {
        complain(element, "Chartside cannot be reached, so this may be out of date. Still trying.");
      }
    }
  }

  document.addEventListener("submit", async (event) => {
    const form = event.target;
    if (!form.matches("[data-swap]")) return;
    event.preventDefault();
    if (form.ariaBusy === "true") return;
    const body = new URLSearchParams(new FormData(form, event.submitter));
    form.ariaBusy = "true";
    const { page } = await fetchPage(form.action, { method: "POST", body }).catch(() => ({}));
    form.ariaBusy = "false";
    const fresh = page?.getElementById(form.id);
    if (fresh) swap(form, fresh);
    else complain(form, (page && stopText(page)) || "Chartside could not be reached, so this may not have been saved. Try again.");
  });

  // A link to something folded away opens it.
  function reveal() {
    let target = location.hash && document.getElementById(location.hash.slice(1));
    for (; target; target = target.parentElement) if (target.tagName === "DETAILS") target.open = true;
  }
  addEventListener("hashchange", reveal);
  reveal();

  // By the wall clock, because timers stand still while a computer sleeps.
  for (const element of document.querySelectorAll("[data-show-after]")) {
    const due = Date.now() + 1000 * element.dataset.showAfter;
    setInterval(() => (element.hidden = Date.now() < due), LONGEST_WAIT);
  }

  for (const element of document.querySelectorAll("[id][data-refresh]")) {
    served.set(element.id, element.outerHTML);
    follow(element.id);
  }
})();
