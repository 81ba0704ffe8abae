/** Numbers and strangers' text, as the page writes and reads them. */

const AMOUNT = new Intl.NumberFormat(undefined, { maximumFractionDigits: 6 });
const TIME = new Intl.DateTimeFormat(undefined, { timeStyle: "medium" });
const DATE_AND_TIME = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "short" });

export function amount(units: number): string {
  return AMOUNT.format(units);
}

/** Takes a decimal point or a decimal comma. Nothing at all is 0, and anything else is null. */
export function readAmount(text: string): number | null {
  const plain = text.trim().replace(",", ".");
  return /^(\d{0,10}|\d{1,10}\.\d{0,6}|\.\d{1,6})$/.test(plain) ? Number(plain) : null;
}

export function counted(count: number, one: string, many = `${one}s`): string {
  return `${amount(count)} ${count === 1 ? one : many}`;
}

export function distance(metres: number): string {
  return metres < 1000 ? `${metres} m` : `${metres / 1000} km`;
}

export function fileSize(bytes: number): string {
  return bytes < 1e6 ? `${Math.ceil(bytes / 1e3)} kB` : `${(bytes / 1e6).toFixed(1)} MB`;
}

export function moment(time: number): string {
  const isToday = new Date(time).toDateString() === new Date().toDateString();
  return (isToday ? TIME : DATE_AND_TIME).format(time);
}

/** Text on one line, without the controls that would make it read in another order than it is written. */
export function visible(text: string): string {
  return text.replace(/[\p{Cc}\s]+/gu, " ").replace(/\p{Bidi_Control}/gu, "");
}
