// A caption whose words show where the model looked.

const veil = document.getElementById("veil");
const DARKEST = 185; // of 255

// The caption's own text, with each word as a button.
export function pointable(caption, attention) {
  const parts = [];
  let rest = caption;
  for (const { word, weights } of attention) {
    const start = rest.toLowerCase().indexOf(word);
    if (start < 0) continue;
    const button = document.createElement("button");
    button.textContent = rest.slice(start, start + word.length);
    button.onpointerenter = button.onfocus = button.onclick = () => look(button, weights);
    button.onblur = lookAway;
    // A finger leaves as soon as it has tapped.
    button.onpointerleave = (event) => event.pointerType === "touch" || lookAway();
    parts.push(rest.slice(0, start), button);
    rest = rest.slice(start + word.length);
  }
  return [...parts, rest];
}

// One pixel for each region. The browser smooths them as it stretches the canvas over the photo.
function look(button, weights) {
  lookAway();
  const regions = weights.flat();
  const most = Math.max(...regions);
  const pixels = new ImageData(veil.width, veil.height);
  for (const [n, weight] of regions.entries()) {
    pixels.data[4 * n + 3] = DARKEST * (1 - Math.sqrt(weight / most));
  }
  veil.getContext("2d").putImageData(pixels, 0, 0);
  for (const element of [veil, button]) element.classList.add("looking");
}

export function lookAway() {
  for (const element of document.querySelectorAll(".looking")) element.classList.remove("looking");
}
