// Figures as people read them.

export const MISSING = "–";

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const oneDecimal = new Intl.NumberFormat("en", { minimumFractionDigits: 1, maximumFractionDigits: 1 });
const clock = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });

export function count(number) {
  return number == null ? MISSING : whole.format(number);
}

export function rate(perSecond) {
  if (perSecond == null) return MISSING;
  return (perSecond < 100 ? oneDecimal : whole).format(perSecond);
}

export function duration(seconds) {
  if (seconds == null) return MISSING;
  return seconds < 0.9995 ? `${whole.format(seconds * 1000)} ms` : `${oneDecimal.format(seconds)} s`;
}

export function timeOfDay(secondsSinceEpoch) {
  return clock.format(secondsSinceEpoch * 1000);
}

export function sum(items, read) {
  return items.reduce((total, item) => total + read(item), 0);
}
