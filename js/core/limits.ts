// The protocol's limits and times.
export const VERSION = 2;

export const MAX_MESSAGE_BYTES = 8_388_608;
export const MAX_PAYLOAD_BYTES = 134_217_728;
export const CHUNK_BYTES = 262_144;
export const LEAST_CHUNK_BYTES = 12_288;
export const PROMPT_BYTES = 1024;
export const TINY_BYTES = 256;
export const MAX_RANGES = 64;
export const PRICE_SCALE = 1e6;

export const RESEND_MS = 1000;
export const MOVING_RESEND_MS = 5000;
export const DAY_MS = 86_400_000;
