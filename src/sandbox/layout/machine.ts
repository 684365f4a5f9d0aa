import { accessSync, constants, lstatSync, readdirSync, readFileSync, type Stats } from "node:fs";
import { basename, delimiter, dirname, isAbsolute, join } from "node:path";
import { orUndefined } from "../../settings/paths.ts";
import { isWithin, realPath } from "../protocol/file-rules.ts";

const words = (text: string) => text.trim().split(/\s+/);

export const SYSTEM_FOLDERS = words(
  process.platform === "darwin"
    ? `/usr /bin /sbin /opt /etc /System /Library /Applications /nix /var/db/timezone /var/select`
    : `/usr /bin /sbin /lib /lib32 /lib64 /libx32 /etc /opt /nix /snap /run/current-system /home/linuxbrew/.linuxbrew
       /sys/devices/system/cpu /var/cache/fontconfig /var/lib/dpkg`,
);

/** Where version managers keep programs and packages. Their settings, which may hold tokens, are not among these. */
const HOME_TOOLCHAINS = words(`
  .nvm .fnm .volta .nodenv .bun/bin .deno/bin .pyenv .rbenv .rvm .rustup .cargo/bin .asdf .tool-versions
  .goenv .jenv .plenv .gvm .pixi/bin .pixi/envs .rye/py .proto/bin .proto/shims .proto/tools .python-version
  .sdkman/candidates .ghcup .opam .juliaup .dotnet/sdk .nix-profile go/bin miniconda3 miniforge3 anaconda3
  .local/bin .local/lib .local/pipx .local/share/pipx .local/share/uv/python .local/share/uv/tools .local/share/fnm
  .local/share/mise .local/share/pnpm .cache/node/corepack .cache/ms-playwright`);

/** The rest of the home directory is simply absent. These matter when it, or a part, is in the workspace. */
export const HOME_SECRETS = words(`
  .ssh .gnupg .aws .azure .kube .docker .netrc .npmrc .yarnrc.yml .pypirc .pgpass .git-credentials .vault-token
  .password-store .terraform.d .terraformrc .perdure .codex .claude .claude.json .config .mozilla .pki
  .cargo/credentials .cargo/credentials.toml .gem/credentials .m2/settings.xml .gradle/gradle.properties
  .cache/huggingface/token .local/share/keyrings .bash_history .zsh_history Library`);

/** What runs, unconfined, the next time that the user opens a shell or uses git. */
export const HOME_STARTUP_FILES = words(`.bashrc .bash_profile .profile .zshrc .zshenv .zprofile .gitconfig`);

/** A store keeps its newest commits, and its owners' locks, beside its file. */
export const besideStore = (path: string) => ["-wal", "-shm", "-owners"].map((suffix) => path + suffix);

const SYSTEM_SECRETS = words(`/etc/environment /etc/npmrc /usr/etc/npmrc /usr/local/etc/npmrc /etc/apt/auth.conf.d`);
const TOOLCHAIN_VARIABLES = words(
  "JAVA_HOME GOROOT RUSTUP_HOME PYENV_ROOT NVM_DIR VOLTA_HOME ASDF_DATA_DIR MISE_DATA_DIR",
);
const PREFIX_PARTS = words("lib lib64 libexec include share pyvenv.cfg");

/** Undefined for whatever cannot be looked at. */
export function inspect(path: string): Stats | undefined {
  return orUndefined(() => lstatSync(path, { throwIfNoEntry: false }));
}

export function entriesOf(folder: string): string[] {
  return orUndefined(() => readdirSync(folder))?.map((name) => join(folder, name)) ?? [];
}

/** Whether the path leads to an executable file. */
export function isProgram(path: string): boolean {
  const stats = inspect(realPath(path));
  return Boolean(stats?.isFile() && stats.mode & 0o111);
}

/** The text of a small regular file. Never that of a link or a pipe, which a command may have planted. */
export function smallText(path: string): string | undefined {
  const stats = inspect(path);
  return stats?.isFile() && stats.size < 1024 * 1024 ? readFileSync(path, "utf8") : undefined;
}

/** The folders on `PATH` that commands cannot write to. Under `npx`, it begins with one inside the workspace. */
export function trustedPath(writable: readonly string[]): string[] {
  return (process.env.PATH ?? "")
    .split(delimiter)
    .filter((folder) => isAbsolute(folder))
    .filter(
      (folder) =>
        !writable.some((root) => root !== "/" && (isWithin(root, folder) || isWithin(root, realPath(folder)))),
    );
}

/** Finds a program to run on the host, never one that a command could have put there. */
export function findProgram(name: string, writable: readonly string[]): string | undefined {
  const candidates = isAbsolute(name)
    ? [name]
    : [...trustedPath(writable), "/usr/bin", "/bin"].map((folder) => join(folder, name));
  return candidates.find((path) => {
    try {
      accessSync(path, constants.X_OK);
      return true;
    } catch {
      return false;
    }
  });
}

/** What the user's toolchains need: the folders on `PATH`, the libraries beside them, and version managers' trees. */
export function toolchains(home: string, writable: readonly string[]): string[] {
  const paths = HOME_TOOLCHAINS.map((path) => join(home, path));
  for (const folder of [dirname(process.execPath), ...trustedPath(writable)]) {
    if (isWithin(realPath(folder), realPath(home)) || folder === "/tmp") continue;
    paths.push(folder, ...prefixParts(folder, home));
  }
  for (const name of TOOLCHAIN_VARIABLES) {
    const folder = process.env[name];
    if (folder && isAbsolute(folder) && !isWithin(folder, home)) paths.push(folder);
  }
  return paths.filter((path) => inspect(path) && !writable.some((root) => isWithin(root, path)));
}

/** What an installer puts beside a `bin` folder. */
export function prefixParts(folder: string, home: string): string[] {
  const prefix = dirname(folder);
  const isPrefix = basename(folder) === "bin" && prefix !== home && prefix !== join(home, ".local");
  return isPrefix ? PREFIX_PARTS.map((part) => join(prefix, part)) : [];
}

/** Root owns `/etc/shadow` and the like, so it can read them even with no capability. */
export function systemSecrets(): string[] {
  const beneath = (folder: string, depth: number): string[] =>
    entriesOf(folder).flatMap((path) => {
      const stats = inspect(path);
      if (!stats || stats.isSymbolicLink()) return [];
      if ((stats.mode & constants.S_IROTH) === 0) return [path];
      return depth > 1 && stats.isDirectory() && !/\/(alternatives|certs)$/.test(path) ? beneath(path, depth - 1) : [];
    });
  return [...SYSTEM_SECRETS, ...(process.getuid?.() === 0 ? beneath("/etc", 3) : [])];
}

/** The Unix sockets that the machine's own programs have bound by absolute path. */
export function boundSockets(): string[] {
  if (process.platform !== "linux") return [];
  const table = smallText("/proc/self/net/unix") ?? "";
  return [...new Set(table.match(/(?<= )\/.*$/gm))];
}
