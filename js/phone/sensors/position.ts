/** The phone's position. The exact one never leaves this file. */
import { refused, SensorError } from "./access.ts";

const METRES_PER_DEGREE = 111_320;
const FIX_MS = 20_000;
const FRESH_MS = 10_000;
const GPS_BELOW_M = 1000; // A coarser cell is not worth the battery.

export type Position = { latitude: number; longitude: number; precision_m: number };

export async function allowLocation(): Promise<void> {
  await locate({ maximumAge: Number.POSITIVE_INFINITY });
}

export async function position(precisionM: () => number): Promise<Position> {
  const { latitude, longitude } = await locate({
    maximumAge: FRESH_MS,
    enableHighAccuracy: precisionM() < GPS_BELOW_M,
  });
  return cellCentre(latitude, longitude, precisionM());
}

/**
 * The centre of the cell that holds a point. The grid is fixed, so readings from one cell are all the same, and
 * averaging them shows nothing more. Rows have fewer cells towards the poles, so that no cell is under `precisionM`.
 */
export function cellCentre(latitude: number, longitude: number, precisionM: number): Position {
  const centreOf = (value: number, span: number, metresPerDegree: number) => {
    const cells = Math.max(1, Math.floor((span * metresPerDegree) / precisionM));
    const cell = Math.min(cells - 1, Math.floor((value / span + 0.5) * cells));
    return Number((((cell + 0.5) / cells - 0.5) * span).toFixed(6));
  };
  const row = centreOf(latitude, 180, METRES_PER_DEGREE);
  const column = centreOf(longitude, 360, METRES_PER_DEGREE * Math.cos((row * Math.PI) / 180));
  return { latitude: row, longitude: column, precision_m: precisionM };
}

function locate(options: PositionOptions): Promise<GeolocationCoordinates> {
  return new Promise((resolve, reject) => {
    const fail = (error: GeolocationPositionError) => {
      if (error.code === error.PERMISSION_DENIED) reject(refused("geolocation"));
      else reject(new SensorError("The phone could not find its position. Is its location service on?", false));
    };
    navigator.geolocation.getCurrentPosition(({ coords }) => resolve(coords), fail, { ...options, timeout: FIX_MS });
  });
}
