// A trip as a saga: either all of it is booked, or what was booked is cancelled, last first.
//
//   perdure run Lisbon --agent examples/trip.mjs
//   perdure run Venice --agent examples/trip.mjs

import { mkdir, rm, writeFile } from "node:fs/promises";
import { workflow } from "perdure";

/** A folder stands for the booking service. Booking twice with one key books once, so a step is safe to retry. */
async function book(what, city, key) {
  if (what === "car" && city === "Venice") throw new Error("There are no cars in Venice.");
  const booking = `bookings/${what}-${key}`;
  await mkdir("bookings", { recursive: true });
  await writeFile(booking, city);
  return booking;
}

export default workflow({
  name: "trip",
  input: { type: "string" },
  async run(city, ctx) {
    for (const what of ["flight", "hotel", "car"]) {
      await ctx.step(what, ({ idempotencyKey }) => book(what, city, idempotencyKey), {
        recovery: "retry",
        compensate: (booking) => rm(booking, { force: true }),
      });
    }
    return `Booked a flight, a hotel and a car in ${city}.`;
  },
});
