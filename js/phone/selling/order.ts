/** A buyer's task, as the page understands it. */
import type { Task } from "../../core/index.ts";

export const KINDS = ["sound_level", "position", "photo", "question"] as const;
export type Kind = (typeof KINDS)[number];

const LEAST_DEADLINE_MS = 3000;

export interface Order {
  /** What a consent is to: this buyer's task with these params. A task's id will not do, since its buyer picks that. */
  subject: string;
  buyer: string;
  name: string;
  price: number;
  /** The question, or the photo's prompt. */
  text: string;
  choices: string[];
  /** The other params, for the person to read. */
  details: string;
  /** Why this phone cannot do it, if it cannot. */
  obstacle: string;
}

export interface Doable extends Order {
  name: Kind;
}

export function isDoable(order: Order): order is Doable {
  return !order.obstacle;
}

export function subjectOf({ buyer, name, params }: Task): string {
  return JSON.stringify([buyer, name, params]);
}

export function readOrder(task: Task): Order {
  const { buyer, name, price } = task;
  const params = new Map(Object.entries(task.params));
  const take = <T>(key: string, fits: (value: unknown) => value is T) => {
    const value = params.get(key);
    return fits(value) && params.delete(key) ? value : undefined;
  };
  const text = (name === "question" && take("text", isText)) || (name === "photo" && take("prompt", isText)) || "";
  const choices = [...new Set((name === "question" && take("choices", isChoices)) || [])].map(String);
  const details = Array.from(params, ([key, value]) => `${key}: ${isText(value) ? value : JSON.stringify(value)}`);
  const obstacle = obstacleTo(task, text);
  return { subject: subjectOf(task), buyer, name, price, text, choices, details: details.join(", "), obstacle };
}

function obstacleTo(task: Task, text: string): string {
  if (!KINDS.some((kind) => kind === task.name)) return "This page cannot collect it.";
  if (task.name === "question" && !text) return "The buyer left the question out.";
  return task.deliverMs < LEAST_DEADLINE_MS ? "The buyer allows too little time for a phone." : "";
}

function isText(value: unknown): value is string {
  return typeof value === "string" && value.trim() !== "";
}

function isChoices(value: unknown): value is (string | number)[] {
  return Array.isArray(value) && value.every((choice) => isText(choice) || typeof choice === "number");
}
