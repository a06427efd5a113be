// Formatting of numbers and names.

export function formatTime(seconds) {
  const wholeSeconds = Math.floor(seconds);
  const pad = (number) => String(number).padStart(2, "0");
  const [hours, minutes] = [Math.floor(wholeSeconds / 3600), Math.floor(wholeSeconds / 60) % 60];
  return `${hours ? `${hours}:${pad(minutes)}` : minutes}:${pad(wholeSeconds % 60)}`;
}

export function formatAge(seconds) {
  if (seconds < 60) return `${Math.max(Math.floor(seconds), 0)} s ago`;
  return seconds < 7200 ? `${Math.floor(seconds / 60)} min ago` : `${Math.floor(seconds / 3600)} h ago`;
}

export const formatPercent = (fraction) => `${Math.round(fraction * 100)}%`;

export const formatCount = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;

export const capitalize = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** `time` is in RFC 3339. It is shown in the browser's time zone, with the year only if that is not the current one. */
export function formatDateTime(time) {
  const date = new Date(time);
  const year = date.getFullYear() === new Date().getFullYear() ? undefined : "numeric";
  return date.toLocaleString(undefined, { year, month: "short", day: "numeric", hour: "numeric", minute: "2-digit" });
}

const LANGUAGE_NAMES = new Intl.DisplayNames("en", { type: "language" });

/** Returns the English name of the language `code`, which may be null or not a valid code. */
export function formatLanguage(code) {
  return /^[a-z]{2,3}$/.test(code ?? "") ? LANGUAGE_NAMES.of(code) : code;
}

export function formatExtent(card) {
  return [card.duration > 0 && formatTime(card.duration), formatCount(card.turn_count, "turn")].filter(Boolean).join(" · ");
}
