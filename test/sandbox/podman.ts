import { vi } from "vitest";
import type { Tier } from "../../src/sandbox/index.ts";
import type { Site } from "./site.ts";

const IMAGE = "localhost/perdure-test";
/** All that the supervisor and the conformance suite run inside, beside Node. */
const PROGRAMS = "bash cat env git head ls mkdir mkfifo mv script seq setsid sh sleep stty touch tr wc yes";

/** Podman with a storage and settings of the test's own, and an image made from this machine's programs. Only the image's `PATH` leads to its Node. */
export function preparePodman(site: Site): Tier {
  // Unless told otherwise, Podman asks for more open files and processes than many machines allow.
  const settings = [
    "[containers]",
    'default_ulimits = ["nofile=4096:4096", "nproc=8192:8192"]',
    "[engine]",
    'cgroup_manager = "cgroupfs"',
    'events_logger = "none"',
    `tmp_dir = "${site.root}/podman/state"`,
    "[network]",
    `network_config_dir = "${site.root}/podman/network"`,
  ];
  const storage = ["[storage]", 'driver = "vfs"'].concat(
    ["graphroot", "rootless_storage_path"].map((name) => `${name} = "${site.root}/podman/images"`),
    `runroot = "${site.root}/run"`,
  );
  site.write("../podman/containers.conf", settings.join("\n"));
  site.write("../podman/storage.conf", storage.join("\n"));
  const variables = {
    CONTAINERS_CONF: `${site.root}/podman/containers.conf`,
    CONTAINERS_STORAGE_CONF: `${site.root}/podman/storage.conf`,
  };
  for (const [name, path] of Object.entries(variables)) vi.stubEnv(name, path);
  site.shell(
    `set -e; mkdir -p ../podman/image/{usr/{bin,lib,lib64},etc,opt/{bin,lib}}; cd ../podman/image; ln -s usr/{bin,lib,lib64} .
    cp '${process.execPath}' usr/bin/node; for name in ${PROGRAMS}; do cp "$(type -P $name)" usr/bin; done
    cp --parents $(ldd usr/bin/* '${process.execPath}' | grep -o '\\s/\\S*' | sort -u) .
    # Some builds of Node keep their libraries beside them.
    for library in $(ldd '${process.execPath}' | grep -o '/\\S*/\\.\\./lib/\\S*'); do cp $library opt/lib; done
    mv usr/bin/node opt/bin; tar -c . | podman import --change 'ENV PATH=/opt/bin:/usr/bin' - ${IMAGE}`,
    variables,
  );
  // Without root, the image's files belong to subordinate ids, and a process stays behind to hold their namespace.
  const cleanUp =
    "cd ../podman; podman unshare rm -rf images/vfs; [ ! -e state/pause.pid ] || kill $(<state/pause.pid)";
  if (process.getuid?.() !== 0) site.beforeRemoval = () => site.shell(cleanUp, variables);
  // Podman's default, crun, refuses a machine that has both versions of cgroups.
  return { kind: "container", engine: "podman", image: IMAGE, runtime: "runc" };
}
