/** The tasks that the phone does by itself. The person does the others. */
import type { Sensor } from "../sensors/access.ts";
import { allowLocation, position } from "../sensors/position.ts";
import { allowMicrophone, soundLevel } from "../sensors/sound.ts";
import { type Datum, positionDatum, soundDatum } from "./datum.ts";
import type { Kind } from "./order.ts";

interface Reader {
  sensor: Sensor;
  /** Has the browser ask for permission. Nothing that it reads is kept. */
  allow(): Promise<void>;
  /** The settings may change while it reads. */
  read(settings: () => { precisionM: number }, signal: AbortSignal): Promise<Datum>;
}

export const READERS: { [kind in Kind]?: Reader } = {
  sound_level: {
    sensor: "microphone",
    allow: allowMicrophone,
    read: async (_, signal) => soundDatum(await soundLevel(signal)),
  },
  position: {
    sensor: "geolocation",
    allow: allowLocation,
    read: async (settings) => positionDatum(await position(() => settings().precisionM)),
  },
};
