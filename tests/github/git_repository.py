"""A bare git repository, for the stand-in to serve."""

import subprocess


class Link(str):
    """A symbolic link's target."""


class GitRepository:
    def __init__(self, folder):
        self.folder, self._commits = folder, 0
        folder.mkdir()
        self.git("init", "-q", "--bare", "--template=")

    def git(self, *args, data=None):
        command = ["git", "--git-dir", self.folder, *args]
        return subprocess.run(command, input=data, capture_output=True, check=True).stdout

    def sha(self, ref):
        return self.git("rev-parse", "--verify", f"{ref}^{{commit}}").decode().strip()

    def commit(self, ref, parent, files):
        """A file that is None is deleted."""
        self._commits += 1
        lines = [f"commit {ref}", f"committer t <t@t> {self._commits} +0000", "data 0"]
        lines += [f"from {parent}"] if parent else []
        for path, text in files.items():
            if text is None:
                lines.append(f"D {path}")
            else:
                mode = "120000" if isinstance(text, Link) else "100644"
                lines += [f"M {mode} inline {path}", f"data {len(text.encode())}", text]
        self.git("fast-import", "--quiet", "--force", data="\n".join([*lines, ""]).encode())
        return self.sha(ref)

    def entries(self, sha, recursive):
        for line in self.git("ls-tree", "-lz", *["-rt"] * recursive, sha).decode().split("\0")[:-1]:
            about, _, path = line.partition("\t")
            mode, kind, blob, size = about.split()
            entry = {"path": path, "mode": mode, "type": kind, "sha": blob}
            yield entry if size == "-" else entry | {"size": int(size)}
