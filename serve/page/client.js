// Calls the API, and asks for its key if it has one. The key is kept only while the page is open.

const form = document.getElementById("unlock");
const field = document.getElementById("key");
let headers = {};
let unlocked = null;

function askForKey() {
  unlocked ??= new Promise((resolve) => {
    form.hidden = false;
    if (headers.Authorization) field.placeholder = "That key was refused. Try again";
    field.focus();
    form.onsubmit = (event) => {
      event.preventDefault();
      // A header holds bytes, not characters.
      const bytes = new TextEncoder().encode(field.value.trim());
      headers = { Authorization: `Bearer ${String.fromCharCode(...bytes)}` };
      form.reset();
      form.hidden = true;
      unlocked = null;
      resolve();
    };
  });
  return unlocked;
}

export async function call(route, query = {}, options = {}) {
  const answer = await fetch(`v1/${route}?${new URLSearchParams(query)}`, { ...options, headers })
    .catch(() => Promise.reject(new Error("The server can't be reached.")));
  if (answer.status === 401) {
    await askForKey();
    return call(route, query, options);
  }
  if (!answer.ok) {
    const { detail } = await answer.json().catch(() => ({ detail: answer.statusText }));
    throw new Error(detail.charAt(0).toUpperCase() + detail.slice(1));
  }
  return answer;
}

// Gives a function that runs tasks for one part of the page. A new task cancels the one before,
// whose late answer would otherwise replace its own.
export function oneAtATime(status) {
  let current;
  return async (waiting, task) => {
    current?.abort();
    const { signal } = (current = new AbortController());
    const tell = (text, failed = false) => {
      if (signal.aborted) return;
      status.textContent = text;
      status.classList.toggle("failed", failed);
    };
    tell(waiting);
    try {
      tell(await task(signal));
    } catch (error) {
      tell(error.message, true);
    }
  };
}

export function show(image, blob) {
  URL.revokeObjectURL(image.src);
  image.src = URL.createObjectURL(blob);
}
