import type { Kind } from "../selling/order.ts";

export const KIND_NAMES: Record<Kind, string> = {
  sound_level: "Sound level",
  position: "Position",
  photo: "Photo",
  question: "Question",
};
