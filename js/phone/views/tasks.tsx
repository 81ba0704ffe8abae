/** Who buys what. Each buyer has its own few places, so that one with thousands of tasks cannot bury the others. */
import { type Doable, isDoable, type Order } from "../selling/order.ts";
import type { Selling } from "../selling/selling.ts";
import { amount, counted } from "../words.ts";
import { Block, Quoted, Some } from "./parts.tsx";
import { TaskCard } from "./task.tsx";

export function Tasks({ selling }: { selling: Selling }) {
  const orders = selling.orders();
  const byBuyer = new Map<string, Doable[]>();
  for (const order of orders.filter(isDoable)) {
    if (!byBuyer.get(order.buyer)?.push(order)) byBuyer.set(order.buyer, [order]);
  }
  const isInUse = (order: Order) => selling.state(order).is !== "off" || selling.notes.has(order.subject);
  const empty = selling.seller.status === "joined" ? "Nobody is buying just now." : "The market is out of reach.";
  return (
    <section id="tasks" aria-labelledby="tasks-title" tabIndex={-1}>
      <h2 id="tasks-title">Who is buying</h2>
      {!byBuyer.size && <p class="card hint">{empty} Tasks will show here, switched off.</p>}
      <Some items={[...byBuyer]} step={8} what="buyers" pinned={([, own]) => own.some(isInUse)}>
        {(buyers) =>
          buyers.map(([buyer, own]) => (
            <Block key={buyer} class="buyer">
              <h3>
                Buyer: <strong>{buyer}</strong>
              </h3>
              <Some items={own} step={6} what={`from ${buyer}`} pinned={isInUse}>
                {(shown) => shown.map((order) => <TaskCard key={order.subject} selling={selling} order={order} />)}
              </Some>
            </Block>
          ))
        }
      </Some>
      <Undoable orders={orders.filter((order) => !isDoable(order))} />
    </section>
  );
}

function Undoable({ orders }: { orders: Order[] }) {
  if (!orders.length) return null;
  return (
    <details>
      <summary>{counted(orders.length, "task")} that this phone cannot do</summary>
      <Some items={orders} step={10} what="tasks">
        {(shown) => (
          <ul class="rows">
            {shown.map(({ subject, name, buyer, price, obstacle }) => (
              <li key={subject}>
                <p>
                  <Quoted text={name} /> for {buyer}, at {amount(price)}. {obstacle}
                </p>
              </li>
            ))}
          </ul>
        )}
      </Some>
    </details>
  );
}
