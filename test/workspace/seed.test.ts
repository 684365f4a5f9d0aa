import { expect } from "vitest";
import { Snapshots } from "../../src/workspace/snapshots.ts";
import { blobId } from "../../src/workspace/store.ts";
import { test } from "../support/world.ts";

test("a first snapshot that starts from git's objects is exact, and needs the repository no more", async ({
  world,
}) => {
  for (let n = 0; n < 250; n++) world.write(`app/many/${n}`, `${n}\n`);
  for (const name of ["crlf", "coded", "dirty", "trusted", "private", "key.pem", "文件"]) {
    world.write(`app/${name}`, `${name}\r\n`);
  }
  world.write(".gitattributes", "crlf text\ncoded filter=shift\n");
  world.shell(`git init -q .; git config filter.shift.clean 'tr a-y b-z'; chmod 600 app/private; ln -s many app/link
    git add . 2>/dev/null; git commit -qm Start; git update-index --assume-unchanged app/trusted
    sleep 0.02; git update-index --index-version 4 --split-index; echo DIRTY. > app/dirty; echo TRUSTED. > app/trusted`);
  const snapshotsIn = (home: string) =>
    new Snapshots({ workspace: world.path("app"), home: world.path(home), hidden: (path) => path.endsWith(".pem") });
  const seeded = snapshotsIn("../seeded");
  const id = await seeded.take();
  const objects = await seeded.context.store.objects();
  // The committed version is there only if git's objects were used.
  expect(objects).toContain(blobId(Buffer.from("dirty\r\n")));
  expect(objects).not.toContain(blobId(Buffer.from("key.pem\r\n")));

  world.shell("rm -rf .git");
  expect(await snapshotsIn("../read").take()).toBe(id);
  world.shell("rm -r app/*");
  await seeded.restore(id);
  expect(world.shell("cd app; cat many/249 crlf coded")).toBe("249\ncrlf\r\ncoded\r\n");
});
