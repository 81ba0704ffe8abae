// What a device's config may set, under the same names, and the defaults.
export interface Feature {
  name: string;
  low: number;
  high: number;
  cells: number;
}

export const DEVICE_DEFAULTS = {
  epsilon: 2,
  outcome_epsilon: 1,
  daily_budget: 9,
  lifetime_budget: 12, // it releases only a fixed context
  psi: 0.5,
  min_score: 0,
  deadline_s: 30,
  attempts: 2,
  block: [] as string[],
  features: ["x1", "x2"].map((name): Feature => ({ name, low: 0, high: 1, cells: 16 })),
  context: null as number[] | null,
};

export type DeviceSettings = typeof DEVICE_DEFAULTS;
