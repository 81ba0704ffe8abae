/** Getting at a sensor, and what to tell the person when that fails. */

export type Sensor = "microphone" | "camera" | "geolocation";

const NAMES: Record<Sensor, string> = { microphone: "microphone", camera: "camera", geolocation: "location" };

/** Its message is for the person. It is `lasting` if trying again will not help until they do something. */
export class SensorError extends Error {
  readonly lasting: boolean;

  constructor(message: string, lasting: boolean) {
    super(message);
    this.lasting = lasting;
  }
}

export function refused(sensor: Sensor): SensorError {
  const name = NAMES[sensor];
  return new SensorError(
    `This page is not allowed to use your ${name}, so the task is off. To change that, tap the icon beside the ` +
      `page's address, allow the ${name}, and switch the task on again.`,
    true,
  );
}

export async function openStream(sensor: Sensor, constraints: MediaStreamConstraints): Promise<MediaStream> {
  try {
    return await navigator.mediaDevices.getUserMedia(constraints);
  } catch (error) {
    const { name } = error as Error;
    if (name === "NotAllowedError") throw refused(sensor);
    if (name === "NotFoundError") throw new SensorError(`This phone has no ${sensor}, so the task is off.`, true);
    throw new SensorError(`The ${sensor} did not start. Another app may be using it.`, false);
  }
}

export function release(stream: MediaStream): void {
  for (const track of stream.getTracks()) track.stop();
}

/** Calls `onRefusal` whenever the browser says that it will refuse this sensor. Not every browser can say. */
export async function watchPermission(sensor: Sensor, signal: AbortSignal, onRefusal: () => void): Promise<void> {
  const permission = await navigator.permissions.query({ name: sensor }).catch(() => null);
  const check = () => {
    if (permission?.state === "denied" && !signal.aborted) onRefusal();
  };
  permission?.addEventListener("change", check, { signal });
  check();
}
