// Searches the index, and shows the hits.

import { call, oneAtATime, show } from "./client.js";

const TOP = 24;
const gallery = document.getElementById("gallery");
const status = document.getElementById("search-status");
const run = oneAtATime(status);

export function search(title, route, query, options = {}) {
  return run("Searching…", async (signal) => {
    const answer = await call(route, { ...query, top: TOP }, { ...options, signal });
    const { results } = await answer.json();
    const hadFocus = gallery.contains(document.activeElement);
    for (const image of gallery.querySelectorAll("img")) URL.revokeObjectURL(image.src);
    gallery.replaceChildren(...results.map((hit) => card(hit, signal)));
    if (hadFocus) gallery.querySelector("button")?.focus({ preventScroll: true });
    status.scrollIntoView({ block: "nearest" });
    return results.length ? `${title}. Choose one to see more like it.` : "Nothing was found.";
  });
}

function card({ image, caption }, signal) {
  const item = document.getElementById("hit").content.cloneNode(true);
  const name = image.split("/").pop();
  const picture = item.querySelector("img");
  item.querySelector(".caption").textContent = caption;
  Object.assign(item.querySelector(".name"), { textContent: name, title: image });
  item.querySelector("button").onclick = () => search(`Photos like ${name}`, "similar", { image });
  // Fetched, because an <img> can't send the key.
  call("thumbnail", { image }, { signal })
    .then(async (answer) => show(picture, await answer.blob()))
    .catch((error) => (picture.alt = error.message));
  return item;
}
