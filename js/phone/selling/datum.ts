/** What is sold, and how it is shown to the person who sold it. */
import type { Photo } from "../sensors/photo.ts";
import type { Position } from "../sensors/position.ts";
import { distance, fileSize } from "../words.ts";

export interface Datum {
  value: Uint8Array | string | number | Position;
  summary: string;
  thumbnail?: string;
}

export function soundDatum(decibels: number): Datum {
  return { value: decibels, summary: `${decibels.toFixed(1)} dB` };
}

export function positionDatum(value: Position): Datum {
  const [latitude, longitude] = [value.latitude.toFixed(4), value.longitude.toFixed(4)];
  return { value, summary: `${latitude}, ${longitude} (${distance(value.precision_m)})` };
}

export function photoDatum({ jpeg, thumbnail }: Photo): Datum {
  return { value: jpeg, summary: `JPEG, ${fileSize(jpeg.length)}`, thumbnail };
}

export function answerDatum(text: string): Datum {
  return { value: text, summary: text };
}
