// The line to the server. One request is under way at a time, so replies come in order and work never piles up.

export class Connection {
  #socket = new WebSocket(`ws://${location.host}/socket`);
  #waiting = [];
  #isBusy = true;

  constructor(onReply, onClose) {
    this.#socket.onopen = () => this.#sendNext();
    this.#socket.onclose = (event) => onClose(event.reason);
    this.#socket.onmessage = (event) => {
      try {
        onReply(JSON.parse(event.data));
      } finally {
        this.#sendNext();
      }
    };
  }

  get isIdle() {
    return !this.#isBusy;
  }

  // A request may be a function, which is called when its turn comes and so sees the outcome of those before it.
  // It replaces a waiting request with the same `key`: of a slider's many positions, only the last matters.
  send(request, key) {
    if (this.#socket.readyState > WebSocket.OPEN) return;
    if (key) this.#waiting = this.#waiting.filter((entry) => entry.key !== key);
    this.#waiting.push({ request, key });
    if (!this.#isBusy) this.#sendNext();
  }

  isWaiting(key) {
    return this.#waiting.some((entry) => entry.key === key);
  }

  #sendNext() {
    const request = this.#waiting.shift()?.request;
    this.#isBusy = Boolean(request);
    if (request) this.#socket.send(JSON.stringify(typeof request === "function" ? request() : request));
  }
}

export function decode(base64) {
  const text = atob(base64);
  const bytes = new Int8Array(text.length);
  for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
  return bytes;
}
