import { homedir } from "node:os";
import { basename, dirname, join, relative } from "node:path";
import { orUndefined } from "../../settings/paths.ts";
import { type Access, type FileRules, isWithin, type Pattern, realPath } from "../protocol/file-rules.ts";
import type { Setup } from "../protocol/methods.ts";
import type { SandboxPolicy } from "../sandbox.ts";
import { borrowedObjects } from "./borrowed-objects.ts";
import { matchesAnywhere, pathsMatching, patternsOf } from "./denials.ts";
import { gitGuards, gitSettings, type Repository, repositoryOf } from "./git.ts";
import { GitMirror } from "./git-mirror.ts";
import { anonymous, type GitPlace, gitInside, gitPrograms, gitRefusal, gitStamp } from "./git-user.ts";
import { type Guard, Guards } from "./guards.ts";
import { linkedPrograms } from "./linked-programs.ts";
import * as machine from "./machine.ts";

/** A real path of the host, and how it appears inside, at the same place. */
export interface Area {
  path: string;
  access: Access;
}

interface Options {
  /** Whether the host's system folders and toolchains are shown. A container brings its own. */
  system: boolean;
  /** Whether the tier uses mounts, which need an existing path to mount on. */
  mounts: boolean;
}

/** Everything of the host that a sandbox sees, worked out from the policy in the same way for every tier. */
export class Layout {
  readonly workspace: string;
  readonly home = realPath(homedir());
  /** The workspace and the added folders. */
  readonly roots: string[];
  readonly guards = new Guards();
  readonly repositories: Repository[];
  /** What commands get in place of the git folders that they may change. */
  readonly mirrors: GitMirror[] = [];
  /** The workspace first, then each added folder. */
  gitPlaces: GitPlace[] = [];
  git: Setup["git"];
  #gitStamp = "";
  /** The user's variables, for the programs that run on the host. */
  readonly env: NodeJS.ProcessEnv;
  readonly #policy: SandboxPolicy;
  readonly #options: Options;
  readonly #denials: Pick<FileRules, "denyRead" | "denyWrite">;
  readonly #readable: string[];
  readonly #areas = new Map<string, Area>();
  /** Paths that reach an area through a link on the host, with where they lead. */
  readonly #aliases = new Map<string, string>();
  /** A mount detaches when the host replaces its path, as an editor does. */
  readonly #identities = new Map<string, string>();
  /** The git folders to mirror. */
  #mirrored: string[] = [];
  /** The placeholders that go in a mirror, and not in the user's repository. */
  readonly #mirroredGuards = new Map<string, string>();
  /** What the rules against writing matched when the sandbox was planned, by path and by identity. */
  #deniedAtFirst = new Set<string>();

  constructor(policy: SandboxPolicy, options: Options, env = process.env) {
    this.env = env;
    this.#policy = policy;
    this.#options = options;
    this.workspace = realPath(policy.workspace);
    this.roots = [this.workspace, ...(policy.addedDirectories ?? []).map(realPath)];
    this.repositories = this.roots.flatMap((root) => repositoryOf(root, this.home) ?? []);
    // From a subfolder, the rest of the repository can be read.
    const tops = this.repositories.map(({ top }) => top);
    const all = [...new Set([...this.roots, ...tops])];
    this.#readable = all.filter((folder) => !tops.some((top) => top !== folder && isWithin(top, folder)));
    const patterns = (globs: string[] = [], anywhere = this.roots) =>
      globs.flatMap((glob) => patternsOf(glob, /^(\*\*\/|[^/]*\/?$)/.test(glob) ? anywhere : this.roots, this.home));
    this.#denials = { denyRead: patterns(policy.denyRead, this.#readable), denyWrite: patterns(policy.denyWrite) };
  }

  async plan(): Promise<void> {
    const reading = this.#readGitSettings();
    this.#show();
    await reading;
    this.#showGitPrograms();
    this.#showLinked();
    this.#hideSecrets();
    this.#deniedAtFirst = new Set((await this.#deny()).flatMap((path) => [path, identityOf(path)]));
    const gitFolders = new Set(this.repositories.map(({ data }) => data));
    const canMirror = (data: string) => this.#accessAt(data) === "write" && machine.inspect(join(data, "HEAD"));
    if (this.#options.mounts && process.platform === "linux") {
      // A submodule's is mirrored with that of the repository around it.
      const all = [...gitFolders].filter(canMirror);
      this.#mirrored = all.filter((data) => !all.some((other) => other !== data && isWithin(other, data)));
    }
    for (const root of this.roots) this.#guardSettings(root);
    this.#setUpGit();
    this.#mirror();
  }

  /** The paths whose mounts keep something from commands, and come off if the host replaces them. */
  get guarded(): string[] {
    const isGuard = (path: string) => this.#areas.get(path)?.access !== "write" || this.#mirrored.includes(path);
    return [...this.#identities.keys()].filter((path) => isGuard(path) && !machine.inspect(path)?.isSocket());
  }

  get maySign(): boolean {
    return this.#policy.mode !== "read-only" && !this.#policy.anonymous;
  }

  /** What to mount for a path. */
  sourceOf(path: string): string {
    return this.mirrors.map((mirror) => mirror.copyOf(path)).find(Boolean) ?? path;
  }

  /** A mirror's config needs no mount: what a command writes there is checked, and the rest put back. */
  isChecked(path: string): boolean {
    return this.mirrors.some((mirror) => mirror.configs.includes(path));
  }

  /** Parents come before their children. */
  get areas(): Area[] {
    return [...this.#areas.values()].sort((a, b) => a.path.length - b.path.length);
  }

  /** The links to make inside. Those within an area are there already. */
  get links(): { path: string; target: string }[] {
    const paths = [...this.#aliases.keys()];
    return [...this.#aliases]
      .filter(([path]) => !this.#accessAt(path) && !paths.some((other) => other !== path && isWithin(other, path)))
      .map(([path, target]) => ({ path, target }));
  }

  /** The rules for the file tools, given what the tier adds. */
  rules(added: Area[]): FileRules {
    const hidden: Area[] = ["/", this.home].map((path) => ({ path, access: "hidden" }));
    return { areas: [...hidden, ...added, ...this.areas], ...this.#denials };
  }

  /** Says which path has lost its mount, if one has. */
  replaced(): string | undefined {
    for (const [path, identity] of this.#identities) {
      if (identityOf(path) !== identity) return `${path} was replaced from outside`;
    }
    return undefined;
  }

  /** Why a sandbox built from this layout no longer enforces the policy, or undefined if it still does. */
  async staleness(): Promise<string | undefined> {
    const replaced = this.replaced();
    if (replaced) return replaced;
    const before = new Map(this.#areas);
    this.#hideSockets();
    const gitChanged = gitStamp(this.gitPlaces, this.home, this.env) !== this.#gitStamp;
    if (gitChanged) {
      await this.#readGitSettings();
      this.#showGitPrograms();
    }
    await this.#deny();
    if (gitChanged) this.#setUpGit();
    const added = [...this.#areas].findLast(([path, area]) => before.get(path) !== area);
    return added && `${added[0]} had to be put out of reach`;
  }

  /** A name that is not known yet cannot be mounted over, so a command can create a path that a wildcard denies. Finds those. */
  async madeDespiteRules(): Promise<string[]> {
    const wildcards = this.#denials.denyWrite.filter(({ glob }) => glob !== "");
    const found = await Promise.all(wildcards.map((pattern) => pathsMatching(pattern, this.roots)));
    // A locked file goes along when its folder is moved, and git's own locks are not the model's files.
    const isNew = (path: string) => !this.#deniedAtFirst.has(path) && !this.#deniedAtFirst.has(identityOf(path));
    return [...new Set(found.flat())].filter((path) => isNew(path) && !path.includes("/.git/"));
  }

  /** Lines for git to ignore the chosen areas. */
  #ignoreLines(isChosen: (area: Area) => boolean): string[] {
    return this.repositories.flatMap(({ top }) =>
      this.areas
        .filter((area) => isWithin(top, area.path) && isChosen(area))
        .map(({ path }) => `/${relative(top, path).replace(/[\\*?[ ]/g, "\\$&")}`),
    );
  }

  #mirror(): void {
    const pathsOf = (areas: Area[]) => areas.map(({ path }) => path);
    const hidden = pathsOf(this.areas.filter(({ access }) => access === "hidden"));
    for (const data of this.#mirrored) {
      const fixed = pathsOf(this.areas.filter(({ path, access }) => access !== "write" && isWithin(data, path)));
      const git = machine.findProgram("git", this.roots);
      const mirror = GitMirror.create(data, join(this.#policy.directory, "mirrors"), fixed, hidden, git);
      this.mirrors.push(mirror);
      for (const path of [data, ...mirror.shared]) {
        const access = this.#accessAt(path);
        if (!access || access === "hidden") continue;
        this.#areas.set(path, { path, access });
        this.#identities.set(path, identityOf(path));
      }
      for (const path of fixed) {
        const copy = mirror.copyOf(path);
        (copy ? new Guards() : this.guards).place({ path: copy ?? path, placeholder: this.#mirroredGuards.get(path) });
        if (copy) this.#identities.delete(path);
        else this.#identities.set(path, identityOf(path));
      }
      mirror.sync();
    }
  }

  #accessAt(path: string): Access | undefined {
    for (let here = path; ; here = dirname(here)) {
      const area = this.#areas.get(here);
      if (area || here === dirname(here)) return area?.access;
    }
  }

  #show(): void {
    const policy = this.#policy;
    const access = policy.mode === "read-only" ? "read" : "write";
    const system = this.#options.system
      ? [...machine.SYSTEM_FOLDERS, ...machine.toolchains(homedir(), this.roots)]
      : [];
    const readable = [...system, ...(policy.readableDirectories ?? []), ...this.repositories.map(({ top }) => top)];
    const data = this.repositories.map(({ data }) => data).filter((path) => machine.inspect(path)?.isDirectory());
    for (const path of [policy.workspace, ...(policy.addedDirectories ?? []), ...data]) this.#expose(path, access);
    for (const path of readable) this.#expose(path, "read");
    if (homedir() !== this.home) this.#aliases.set(homedir(), this.home);
  }

  #expose(path: string, access: Access): void {
    const real = realPath(path);
    if (!machine.inspect(real)) return;
    if (real !== path) this.#aliases.set(path, real);
    const current = this.#accessAt(real);
    if (current !== "write" && current !== access) this.#areas.set(real, { path: real, access });
    if (access === "write") this.#identities.set(real, identityOf(real));
  }

  #hideSecrets(): void {
    const secrets = [...machine.systemSecrets(), ...machine.HOME_SECRETS.map((name) => join(this.home, name))];
    // The user may choose one of these as the workspace.
    for (const path of secrets) if (!this.roots.includes(path)) this.#restrict({ path }, "hidden");
    for (const path of [...(this.#policy.protectedPaths ?? []), this.#policy.directory]) {
      const isFolder = !basename(path).slice(1).includes(".");
      this.#restrict({ path, placeholder: isFolder ? "folder" : undefined }, "hidden");
      for (const part of machine.besideStore(path)) this.#restrict({ path: part }, "hidden");
    }
    for (const name of machine.HOME_STARTUP_FILES) this.#restrict({ path: join(this.home, name) }, "read");
    this.#hideSockets();
  }

  /** A read-only mount does not stop a connection to a socket in it. */
  #hideSockets(): void {
    for (const path of machine.boundSockets()) {
      if (machine.inspect(path)?.isSocket()) this.#restrict({ path }, "hidden");
    }
  }

  /** Gives the paths that may not be written. */
  async #deny(): Promise<string[]> {
    for (const pattern of this.#denials.denyRead) await this.#denyMatches(pattern, "hidden");
    const unwritable: string[][] = [];
    for (const pattern of this.#denials.denyWrite) unwritable.push(await this.#denyMatches(pattern, "read"));
    return unwritable.flat();
  }

  async #denyMatches(pattern: Pattern, access: "read" | "hidden"): Promise<string[]> {
    const placeholder = pattern.glob === "" && access === "read" ? "folder" : undefined;
    const paths = await pathsMatching(pattern, access === "hidden" ? this.#readable : this.roots);
    for (const path of paths) {
      // Locking one of git's own lock files would stop git for good.
      if (matchesAnywhere(pattern) && /\/\.git\/.*\.lock$/.test(path)) continue;
      // A toolchain or an added folder in what is denied has a mount of its own, which would show through.
      const inner = [...this.#areas.values()].filter((area) => area.path !== path && isWithin(path, area.path));
      for (const area of inner) this.#restrict(area, access);
      this.#restrict({ path, placeholder }, access, !matchesAnywhere(pattern));
    }
    return paths;
  }

  async #readGitSettings(): Promise<void> {
    const git = machine.findProgram("git", this.roots);
    const look = async (root: string): Promise<GitPlace> => {
      const repository = repositoryOf(root, this.home);
      const place = { repository, ...(await gitSettings(git, repository?.top ?? root)) };
      return this.#policy.anonymous ? { ...place, settings: anonymous(place.settings) } : place;
    };
    this.gitPlaces = await Promise.all(this.roots.map(look));
    this.#gitStamp = gitStamp(this.gitPlaces, this.home, this.env);
  }

  #showGitPrograms(): void {
    this.#showUnlessOurs(this.gitPlaces.flatMap((place) => gitPrograms(place, this.home)));
  }

  #showLinked(): void {
    const { directory, borrowedList = join(directory, "borrowed") } = this.#policy;
    const isSecret = (path: string) => machine.HOME_SECRETS.some((name) => isWithin(join(this.home, name), path));
    this.#showUnlessOurs(borrowedObjects(this.repositories, borrowedList).filter((path) => !isSecret(realPath(path))));
    if (!this.#options.system) return;
    const folders = machine.trustedPath(this.roots).filter((path) => !/^(\/usr)?\/s?bin$/.test(path));
    this.#showUnlessOurs(linkedPrograms(folders, this.home, this.roots));
  }

  #showUnlessOurs(paths: readonly string[]): void {
    const ours = [...(this.#policy.protectedPaths ?? []), this.#policy.directory].map(realPath);
    for (const path of paths) {
      const real = realPath(path);
      if (this.#accessAt(real) !== "hidden" && !ours.some((own) => isWithin(own, real))) this.#expose(path, "read");
    }
  }

  #setUpGit(): void {
    for (const { repository, settings } of this.gitPlaces) {
      for (const guard of repository ? gitGuards(repository, settings, this.home) : []) {
        // What is new in a mirror needs no mount, since it is never copied out.
        if (this.sourceOf(guard.path) === guard.path) this.#restrict(guard, "read");
      }
    }
    const git = gitInside(this.gitPlaces, this.home, this.env);
    const isVisible = (path: string) => (this.#accessAt(path) ?? "hidden") !== "hidden";
    const files = this.#policy.anonymous ? { ignore: "", attributes: "" } : git;
    // `git add -A` fails on a file that it cannot read.
    const unreadable = this.#ignoreLines(({ access }) => access === "hidden");
    // `git stash -u` and `git clean -d` fail on an empty folder that they cannot remove. These lines hold in every
    // repository, so a folder that a rule denies is left out: another repository's files there would go unseen.
    const placeholders = this.#ignoreLines(
      ({ path, access }) => access === "read" && basename(path) === ".perdure" && !machine.entriesOf(path).length,
    );
    const ignore = [files.ignore, ...unreadable, ...placeholders].join("\n");
    // Or `git log -p` and `git grep` would print hidden files from the history. Here a pattern can hold no space.
    const unshown = unreadable.flatMap((path) =>
      ["", "/**"].map((end) => `${path.replaceAll("\\ ", "?")}${end} -diff`),
    );
    this.git = {
      ...git,
      ignore,
      attributes: [files.attributes, ...unshown].join("\n"),
      refusal: gitRefusal(this.gitPlaces, this.home, isVisible),
    };
  }

  #guardSettings(root: string): void {
    this.#restrict({ path: join(root, ".perdure"), placeholder: "folder" }, "read");
    // A settings file may be a link to elsewhere in the workspace.
    const files = machine.entriesOf(join(root, ".perdure")).filter((path) => /\/config\.jsonc?$/i.test(path));
    for (const path of new Set([join(root, ".perdure/config.json"), ...files])) this.#restrict({ path }, "read");
  }

  /** Takes access away. It never shows anything new, wherever a planted link may lead. */
  #restrict(guard: Guard, access: "read" | "hidden", pin = true): void {
    const place = join(realPath(dirname(guard.path)), basename(guard.path));
    // A loop of links has no real path.
    const path = orUndefined(() => realPath(place));
    if (path !== place && pin && this.#accessAt(place) === "write") {
      this.guards.keepLink(place);
      this.#pin(place);
    }
    const current = path && this.#accessAt(path);
    if (!path || !current || current === "hidden" || current === access) return;
    const placeholder = current === "write" ? guard.placeholder : undefined;
    if (placeholder !== undefined && this.#mirrored.some((data) => isWithin(data, path))) {
      this.#mirroredGuards.set(path, placeholder);
    } else if (this.#options.mounts && !this.guards.place({ path, placeholder })) return;
    if (pin) this.#pin(path);
    this.#areas.set(path, { path, access });
    if (this.#options.mounts && this.sourceOf(path) === path) this.#identities.set(path, identityOf(path));
  }

  /** A folder that is a mount point cannot be moved aside, to have another put in its place. */
  #pin(path: string): void {
    for (
      let folder = dirname(path);
      folder !== dirname(folder) && this.#accessAt(folder) === "write";
      folder = dirname(folder)
    ) {
      if (!this.#areas.has(folder)) this.#areas.set(folder, { path: folder, access: "write" });
    }
  }
}

/** A file that is replaced twice often gets its old inode number back, so its creation time is part of its identity. */
function identityOf(path: string): string {
  const stats = machine.inspect(path);
  return `${stats?.dev}:${stats?.ino}:${stats?.isFile() && stats.birthtimeMs}`;
}
