// Sets of a payload's bytes, in ascending order.
export type Range = [start: number, end: number];

export const without = (ranges: Range[], start: number, end: number) =>
  ranges
    .flatMap(([low, high]): Range[] => [
      [low, Math.min(high, start)],
      [Math.max(low, end), high],
    ])
    .filter(([low, high]) => low < high);

export const total = (ranges: Range[]) => ranges.reduce((sum, [low, high]) => sum + high - low, 0);
