// Takes a photo or a query. Whatever the server says is shown as text, never as markup.

import { call, oneAtATime, show } from "./client.js";
import { search } from "./gallery.js";
import { lookAway, pointable } from "./gaze.js";

const $ = (id) => document.getElementById(id);
const run = oneAtATime($("caption-status"));

function caption(file) {
  if (!file) return;
  lookAway();
  $("answer").hidden = true;
  show($("photo"), file);
  const upload = { method: "POST", body: file };
  $("like-this").onclick = () => search("Photos like yours", "search", {}, upload);
  run("Looking…", async (signal) => {
    const answer = await call("caption", { top: 4, attention: true }, { ...upload, signal });
    const { caption, attention, alternatives, model_version } = await answer.json();
    $("caption").replaceChildren(...pointable(caption, attention));
    $("alternatives").replaceChildren(...alternatives.map(alternative));
    $("hint").hidden = !attention.length;
    $("others").hidden = !alternatives.length;
    $("photo").alt = caption;
    $("version").textContent = model_version;
    $("answer").hidden = false;
    return file.name;
  });
}

function alternative({ caption }) {
  return Object.assign(document.createElement("li"), { textContent: caption });
}

// The server reads formats that a browser may not, such as HEIC.
$("photo").onload = $("photo").onerror = ({ type }) => {
  $("frame").hidden = type === "error";
  $("invitation").hidden = type === "load";
};
$("choose").onclick = () => $("file").click();
$("file").onchange = ({ target }) => {
  caption(target.files[0]);
  target.value = ""; // or choosing the same file again would do nothing
};
addEventListener("paste", (event) => caption(event.clipboardData.files[0]));
addEventListener("dragleave", () => $("choose").classList.remove("awaiting"));
addEventListener("dragover", (event) => {
  event.preventDefault();
  $("choose").classList.add("awaiting");
});
addEventListener("drop", (event) => {
  event.preventDefault();
  $("choose").classList.remove("awaiting");
  caption(event.dataTransfer.files[0]);
});
$("search").onsubmit = (event) => {
  event.preventDefault();
  const q = $("query").value;
  search(`Best matches for “${q}”`, "search", { q });
};

call("model").then(async (answer) => ($("version").textContent = (await answer.json()).model_version));
