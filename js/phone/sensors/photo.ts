/** Photos. Each is drawn afresh, so that it holds pixels and nothing else: no EXIF, time or position. */
import { openStream } from "./access.ts";

const LONGEST_PX = 2560;
const THUMBNAIL_PX = 160;
const QUALITY = 0.9;

/** `thumbnail` is a data URL. */
export type Photo = { jpeg: Uint8Array<ArrayBuffer>; thumbnail: string };

export function openCamera(): Promise<MediaStream> {
  return openStream("camera", { video: { facingMode: "environment", width: LONGEST_PX, height: 0.75 * LONGEST_PX } });
}

export async function photoOf(source: HTMLVideoElement | Blob): Promise<Photo> {
  const image = await createImageBitmap(source);
  const [full, small] = [drawn(image, LONGEST_PX), drawn(image, THUMBNAIL_PX)];
  image.close();
  const blob = await new Promise<Blob | null>((resolve) => full.toBlob(resolve, "image/jpeg", QUALITY));
  if (!blob) throw new Error("the photo could not be encoded");
  return { jpeg: new Uint8Array(await blob.arrayBuffer()), thumbnail: small.toDataURL("image/jpeg", 0.7) };
}

function drawn(image: ImageBitmap, longestPx: number): HTMLCanvasElement {
  const scale = Math.min(1, longestPx / Math.max(image.width, image.height));
  const canvas = document.createElement("canvas");
  canvas.width = Math.ceil(scale * image.width);
  canvas.height = Math.ceil(scale * image.height);
  canvas.getContext("2d")?.drawImage(image, 0, 0, canvas.width, canvas.height);
  return canvas;
}
