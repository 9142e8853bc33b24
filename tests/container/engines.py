"""Builds and starts the image, with Docker or with buildah. Either way the command is process 1, on a
read-only root, with one directory at /data and another at /tmp."""

import ast
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).parents[2]
IMAGE = "crawler:latest"


def run_program(*command):
    process = subprocess.run(command, capture_output=True, text=True)
    assert process.returncode == 0, process.stdout[-3000:] + process.stderr[-3000:]
    return process.stdout.strip()


def find_engine():
    if shutil.which("docker") and subprocess.run(["docker", "info"], capture_output=True).returncode == 0:
        return Docker()
    if shutil.which("buildah") and os.geteuid() == 0:
        return Buildah()
    pytest.skip("needs a Docker engine, or buildah as root")


def get_build_options(directory, base):
    """The base, the extras, and as secrets pip's index and certificates. Local directories are left out."""
    entries = (
        line.split("=", 1) for line in run_program(sys.executable, "-m", "pip", "config", "list").splitlines()
    )
    # Variables are listed first, and take precedence.
    settings = {key.rsplit(".", 1)[1]: ast.literal_eval(value) for key, value in reversed(list(entries))}
    options, lines = [], ["[global]"]
    for name in ("index-url", "extra-index-url", "trusted-host", "proxy"):
        if remote := [
            value for value in settings.get(name, "").split() if not value.startswith(("file:", "/"))
        ]:
            lines.append(f"{name} = {' '.join(remote)}")
    if cert := settings.get("cert") or os.environ.get("REQUESTS_CA_BUNDLE"):
        lines.append("cert = /run/secrets/pip-cert")
        options += ["--secret", f"id=pip-cert,src={cert}"]
    (directory / "pip.conf").write_text("\n".join(lines) + "\n")
    options += ["--secret", f"id=pip-config,src={directory / 'pip.conf'}"]
    options += ["--build-arg", f"EXTRAS={os.environ.get('IMAGE_EXTRAS', '')}"]
    return [*options, *(["--build-arg", f"BASE={base}"] if base else []), "--tag", IMAGE, str(ROOT)]


def start_process(command):
    return subprocess.Popen(
        command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


class Docker:
    def build_image(self, directory):
        run_program("docker", "build", *get_build_options(directory, os.environ.get("IMAGE_BASE")))

    def get_size(self):
        return int(run_program("docker", "image", "inspect", "--format", "{{.Size}}", IMAGE))

    def start_container(self, data, tmp, arguments, env, entrypoint=None):
        options = ["--rm", "--read-only", "--network=host", f"--volume={data}:/data", f"--volume={tmp}:/tmp"]
        options += [f"--env={name}={value}" for name, value in env.items()]
        options += [f"--entrypoint={entrypoint}"] if entrypoint else []
        return start_process(["docker", "run", *options, IMAGE, *arguments])

    def stop_container(self, process):
        process.terminate()  # the client passes the signal on

    def close(self):
        """Docker removes each container as it ends."""


class Buildah:
    """`buildah run` has no read-only root, and in a chroot no process 1, so unshare starts the image."""

    BASE = "localhost/crawler-base"
    MOUNTS = """
        root=$1 data=$2 tmp=$3; shift 3
        mount --bind -o ro "$root" "$root"
        mount --rbind /dev "$root/dev"
        mount -t proc proc "$root/proc"
        mount --bind "$data" "$root/data"
        mount --bind "$tmp" "$root/tmp"
        exec chroot "$@"
    """

    def run_buildah(self, *arguments):
        return run_program("buildah", "--storage-driver", "vfs", *arguments)

    def build_image(self, directory):
        base = os.environ.get("IMAGE_BASE")
        images = self.run_buildah("images", "--format", "{{.Name}}").split()
        if not base and self.BASE not in images:
            self.create_base_image()
        if "localhost/crawler" in images:
            self.run_buildah("rmi", "--force", IMAGE)
        self.run_buildah("bud", "--isolation", "chroot", *get_build_options(directory, base or self.BASE))
        self.container = self.run_buildah("from", "--pull-never", IMAGE)
        self.root = self.run_buildah("mount", self.container)
        self.config = json.loads(self.run_buildah("inspect", "--type", "image", IMAGE))["OCIv1"]["config"]

    def create_base_image(self):
        """This machine's Debian with Python, which needs no image registry."""
        if not shutil.which("debootstrap"):
            pytest.skip("needs debootstrap, or a base image named by IMAGE_BASE")
        targets = run_program(
            "apt-get", "indextargets", "--format", "$(RELEASE) $(REPO_URI)", "Label: Debian"
        )
        release, mirror = min(line.split() for line in targets.splitlines())
        container = self.run_buildah("from", "scratch")
        try:
            root = self.run_buildah("mount", container)
            with tempfile.TemporaryDirectory() as cache:
                options = [
                    "--variant=minbase",
                    "--include=python3-venv,ca-certificates",
                    f"--cache-dir={cache}",
                ]
                run_program("debootstrap", *options, release, root, mirror)
            for unused_path in ("var/cache/apt", "var/lib/apt/lists", "usr/share/locale", "usr/share/man"):
                shutil.rmtree(Path(root, unused_path))
            Path(root, "etc/apt/sources.list").unlink()
            self.run_buildah("commit", container, self.BASE)
        finally:
            self.run_buildah("rm", container)

    def get_size(self):
        return int(run_program("du", "--summarize", "--bytes", self.root).split()[0])

    def start_container(self, data, tmp, arguments, env, entrypoint=None):
        config = self.config
        variables = [*config["Env"], *(f"{name}={value}" for name, value in env.items())]
        command = [*([entrypoint] if entrypoint else config["Entrypoint"]), *(arguments or config["Cmd"])]
        unshare_command = ["unshare", "--mount", "--pid", "--fork", "sh", "-ec", self.MOUNTS, "sh"]
        chroot_arguments = [
            f"--userspec={config['User']}",
            self.root,
            "env",
            "-i",
            "-C",
            config["WorkingDir"],
        ]
        return start_process(
            [*unshare_command, self.root, data, tmp, *chroot_arguments, *variables, *command]
        )

    def stop_container(self, process):
        (child,) = psutil.Process(process.pid).children()
        child.terminate()

    def close(self):
        self.run_buildah("rm", self.container)
