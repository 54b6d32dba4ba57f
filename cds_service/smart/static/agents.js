// The Ask, Differential and Message pages work without this script. It adds:
//   <form data-busy=WORDS>                   says that it is being sent, and is not sent twice.
//   <button data-copy=ID>                    copies a text box.
//   <button data-dictate=ID data-url=URL>    records speech, and adds its transcript to a text box.
//   <p data-back>                            its link goes back to the page that cited this one.
// Each speaks through the [data-status] beside it.
"use strict";

(() => {
  const LONGEST_RECORDING = 120;

  function say(near, text, failed = false) {
    const status = near.closest(".panel").querySelector("[data-status]");
    status.textContent = text;
    status.classList.toggle("failed", failed);
  }

  for (const form of document.querySelectorAll("form[data-busy]")) {
    form.addEventListener("submit", (event) => {
      const dictating = form.querySelector("[data-dictate][data-active]");
      if (dictating) say(form, "Finish the dictation first, and check its words.", true);
      if (dictating || form.ariaBusy === "true") return event.preventDefault();
      form.ariaBusy = "true";
      say(form, form.dataset.busy);
    });
    addEventListener("pageshow", (event) => {
      if (!event.persisted) return;
      form.ariaBusy = "false";
      say(form, "");
    });
  }

  for (const button of document.querySelectorAll("[data-copy]")) {
    const box = document.getElementById(button.dataset.copy);
    button.hidden = false;
    box.addEventListener("input", () => say(button, ""));
    button.addEventListener("click", async () => {
      // The older way comes first, since an EHR's frame seldom grants the clipboard to the newer.
      box.select();
      const copied = document.execCommand("copy") || (await navigator.clipboard?.writeText(box.value).then(() => true, () => false));
      if (copied) button.focus();
      say(button, copied ? "Copied. Nothing has been sent." : "It is selected: press Ctrl+C or ⌘C to copy it.", !copied);
    });
  }

  function whyNoMicrophone(error) {
    if (error.name === "NotFoundError") return "No microphone was found. Type instead.";
    if (error.name !== "NotAllowedError") return "The microphone could not be started. Type instead.";
    const who = window.top === window ? "The browser" : "The browser or the EHR";
    return `${who} does not allow the microphone here. Type instead.`;
  }

  async function transcript(button, audio) {
    const headers = { "X-CSRF-Token": button.form.elements.csrf_token.value, "Content-Type": "application/octet-stream" };
    const response = await fetch(button.dataset.url, { method: "POST", headers, body: audio }).catch(() => null);
    if (!response) return { problem: "Chartside could not be reached." };
    return response.json().catch(() => ({ problem: response.status === 401 ? "This session has ended." : "It could not be transcribed." }));
  }

  // Resolves with the sound, once the button is pressed again or the time is up.
  function record(button, stream) {
    return new Promise((resolve) => {
      const recorder = new MediaRecorder(stream);
      const chunks = [];
      const stop = () => recorder.state === "recording" && recorder.stop();
      const timer = setTimeout(stop, LONGEST_RECORDING * 1000);
      recorder.addEventListener("dataavailable", (event) => chunks.push(event.data));
      recorder.addEventListener("stop", () => {
        clearTimeout(timer);
        button.removeEventListener("click", stop);
        resolve(new Blob(chunks));
      });
      recorder.start();
      button.addEventListener("click", stop);
    });
  }

  async function dictate(button) {
    const [box, label] = [document.getElementById(button.dataset.dictate), button.querySelector("span")];
    let audio, stream;
    try {
      const policy = document.permissionsPolicy ?? document.featurePolicy;
      if (policy && !policy.allowsFeature("microphone")) throw new DOMException("", "NotAllowedError");
      stream = await navigator.mediaDevices.getUserMedia({ audio: true });
      label.textContent = "Stop";
      button.classList.add("recording");
      say(button, `Listening, for up to ${LONGEST_RECORDING / 60} minutes.`);
      audio = await record(button, stream);
    } catch (error) {
      return say(button, whyNoMicrophone(error), true);
    } finally {
      for (const track of stream?.getTracks() ?? []) track.stop();
      label.textContent = "Dictate";
      button.classList.remove("recording");
    }
    say(button, "Transcribing…");
    const { text, problem } = await transcript(button, audio);
    if (!text) return say(button, `${problem} Try again, or type.`, true);
    box.value = [box.value.trim(), text].filter(Boolean).join("\n");
    box.focus();
    say(button, "Check the words before you go on: a “no” is easily lost.");
  }

  for (const button of document.querySelectorAll("[data-dictate]")) {
    button.hidden = !(navigator.mediaDevices?.getUserMedia && window.MediaRecorder);
    button.addEventListener("click", async () => {
      if (button.hasAttribute("data-active")) return;
      button.toggleAttribute("data-active", true);
      await dictate(button).finally(() => button.removeAttribute("data-active"));
    });
  }

  const back = document.querySelector("[data-back] a");
  if (back && document.referrer.startsWith(`${location.origin}/`) && history.length > 1) {
    back.lastChild.textContent = "Back";
    back.addEventListener("click", (event) => {
      event.preventDefault();
      history.back();
    });
  }
})();
