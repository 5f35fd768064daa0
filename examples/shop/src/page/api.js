// Requests to the shop. Each failure becomes an error with a message for a person.

// Its `status` is null if there was no answer.
export class Failure extends Error {
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

// Returns the body and the headers, also for a status that is in `expected`.
export async function request(path, { method, body, headers, expected = [], timeoutMs = 10_000 } = {}) {
  let response, answer;
  try {
    const signal = AbortSignal.timeout(timeoutMs);
    // Without `no-store`, the browser's own cache would answer a second lookup.
    response = await fetch(path, { method, headers, signal, body: JSON.stringify(body), cache: "no-store" });
    answer = response.status === 204 ? null : await response.json();
  } catch (error) {
    const outcome = method && error.name === "TimeoutError" ? " If it is frozen, it may still act on this." : "";
    throw new Failure(`The shop did not answer.${outcome}`, null);
  }
  if (!response.ok && !expected.includes(response.status)) {
    throw new Failure(`${answer.error[0].toUpperCase()}${answer.error.slice(1)}.`, response.status);
  }
  return { status: response.status, headers: response.headers, body: answer };
}
