"""The part `pod` of scripts/check-packages, in its own namespaces for mounts and the network.

A real API server applies the manifests and admits the pods. There is no kubelet, so this file
gives each admitted pod to podman, and calls its probes.
"""

import json
import os
import subprocess
import sys
import time
import urllib.request
from contextlib import ExitStack
from pathlib import Path

CHECKOUT, WORK = Path(os.environ["checkout"]), Path(os.environ["work"])
MANIFESTS, HERE = CHECKOUT / "packaging/kubernetes", WORK / "pod"
DEBIAN, CGROUP = HERE / "debian", f"/brokerguard-{os.getpid()}"
PODMAN = ["podman", "--root", HERE / "images", "--runroot", HERE / "run", "--tmpdir", HERE / "tmp"]
# Unlike crun, runc also works on a host that has both versions of cgroups.
PODMAN += ["--runtime=runc", "--cgroup-manager=cgroupfs", "--events-backend=none"]
KUBECTL = ["kubectl", "--server=https://127.0.0.1:6443", "--token=lab", "--cache-dir", HERE]
KUBECTL += ["--certificate-authority", HERE / "apiserver.crt", "--kubeconfig=/dev/null"]


def run(*words, stdin=None):
    done = subprocess.run(words, input=stdin, text=True, capture_output=True, check=False)
    if done.returncode != 0:
        raise OSError(f"{done.stderr.strip()}\nfrom: {' '.join(map(str, words))}")
    return done.stdout


def expect(what, holds):
    if not holds:
        sys.exit(f"FAILED: {what}")
    print("ok", what, flush=True)


def eventually(ask):
    for _ in range(240):
        try:
            if answer := ask():
                return answer
        except OSError:
            pass
        time.sleep(1)
    return ask()


def start(stack, *words):
    log = stack.enter_context((HERE / f"{words[0]}.log").open("w"))
    process = subprocess.Popen(words, stdout=log, stderr=log)
    stack.callback(process.wait)
    stack.callback(process.kill)


def start_api_server(stack):
    key, tokens = HERE / "accounts.key", HERE / "tokens.csv"
    run("openssl", "genrsa", "-out", key, "2048")
    tokens.write_text("lab,lab,lab,system:masters\n")
    start(stack, "etcd", "--data-dir", HERE / "etcd")
    start(
        stack,
        "kube-apiserver",
        "--etcd-servers=http://127.0.0.1:2379",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.0.0.0/24",
        f"--cert-dir={HERE}",
        f"--token-auth-file={tokens}",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
        "--service-account-issuer=lab",
        "--disable-admission-plugins=ServiceAccount",
        "--feature-gates=MutatingAdmissionPolicy=true",
        "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
    )
    eventually(lambda: run(*KUBECTL, "get", "--raw=/readyz") and get("namespace/default"))


def get(name):
    return json.loads(run(*KUBECTL, "get", name, "--output=json"))


def admit(template, namespace="default", **labels):
    metadata = {"name": "kafka-0", "labels": template["metadata"]["labels"] | labels}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": template["spec"]}
    create = ["create", "--dry-run=server", "--output=json", "--filename=-", "-n", namespace]
    return json.loads(run(*KUBECTL, *create, stdin=json.dumps(pod)))["spec"]


def names(spec):
    return [container["name"] for container in spec["containers"]]


def admitted_pods():
    """Returns the pod of a StatefulSet, a pod of Strimzi, and the files of their ConfigMap."""
    with ExitStack() as stack:
        start_api_server(stack)
        run(*KUBECTL, "label", "namespace/default", "pod-security.kubernetes.io/enforce=restricted")
        for file in [CHECKOUT / "tests/packages/brokers.yaml", MANIFESTS / "config.yaml"]:
            run(*KUBECTL, "apply", "--filename", file)
        run(*KUBECTL, "patch", "statefulset/kafka", "--patch-file", MANIFESTS / "sidecar.yaml")
        plain = admit(get("statefulset/kafka")["spec"]["template"])
        wanted = ["kafka", "brokerguard-attach", "brokerguard"]
        expect("the patched StatefulSet has a restricted pod", names(plain) == wanted)

        # This release of Kubernetes has the policy's API only as a beta.
        policy = (MANIFESTS / "strimzi.yaml").read_text().replace("k8s.io/v1", "k8s.io/v1beta1")
        run(*KUBECTL, "apply", "--filename=-", stdin=policy)
        node = get("podtemplate/strimzi-node")["template"]
        is_added = eventually(lambda: names(admit(node)) == wanted)
        expect("the policy adds the agent to a pod of Strimzi, which stays restricted", is_added)
        other = admit(node, **{"strimzi.io/component-type": "entity-operator"})
        expect("and not to Strimzi's other pods", names(other) == ["kafka"])
        run(*KUBECTL, "create", "namespace", "other")
        expect("nor in another namespace", names(admit(node, "other")) == ["kafka"])
        return plain, admit(node), get("configmap/brokerguard")["data"]


def load_images():
    (archive,) = Path(os.environ["packages"]).glob("*-amd64.oci.tar")
    run(*PODMAN, "load", "--input", archive)
    DEBIAN.mkdir()
    run("mount", "-o", "loop,ro,noload", Path(os.environ["image"]) / "root.img", DEBIAN)


def source_of(image):
    """A broker runs on the files of the guest, which spares making an image of them."""
    if image == "localhost/kafka":
        return [f"--volume={WORK}/disk:/mnt:ro", "--rootfs", f"{DEBIAN}:O"]
    return [image]


def remove_cgroups():
    tops = [Path("/sys/fs/cgroup"), *Path("/sys/fs/cgroup").iterdir()]
    for cgroup in [f"{top}{CGROUP}" for top in tops]:
        if Path(cgroup).is_dir():
            eventually(lambda at=cgroup: run("find", at, "-type", "d", "-print", "-delete"))


class Pod:
    def __init__(self, stack, name, spec, config):
        self.containers = {container["name"]: container for container in spec["containers"]}
        self.folder = HERE / name
        for volume in spec["volumes"]:
            # Each is a file system of its own, as a disk is.
            folder = self.folder / volume["name"]
            folder.mkdir(parents=True)
            run("mount", "-t", "tmpfs", "-o", "size=200M,mode=777", "tmpfs", folder)
            for file, text in config.items() if "configMap" in volume else []:
                (folder / file).write_text(text)
        stack.callback(remove_cgroups)
        assert spec["shareProcessNamespace"]
        self.run("--name=pause", *source_of("localhost/kafka"), "sleep", "infinity")
        stack.callback(run, *PODMAN, "rm", "--force", "--depend", "--time=0", "pause")
        stack.push(self.show_logs)

    def show_logs(self, error, *_):
        for name in self.containers if error else []:
            subprocess.run([*PODMAN, "logs", "--tail=30", name], check=False)

    @staticmethod
    def run(*words):
        usual = ["--detach", "--pull=never", "--network=host", f"--cgroup-parent={CGROUP}"]
        limits = ["--ulimit=nofile=4096:4096", "--ulimit=nproc=4096:4096"]
        run(*PODMAN, "run", *usual, *limits, "--log-driver=k8s-file", *words)

    def start(self, name):
        container = self.containers[name]
        security = container["securityContext"]
        options = [f"--name={name}", "--replace", "--pid=container:pause", "--cap-drop=all"]
        options += [f"--user={security['runAsUser']}:{security['runAsGroup']}"]
        options += ["--security-opt=no-new-privileges"]
        if security.get("readOnlyRootFilesystem"):
            options += ["--read-only", "--read-only-tmpfs=false"]
        for mount in container["volumeMounts"]:
            source = self.folder / mount["name"] / mount.get("subPath", "")
            source.mkdir(exist_ok=True)
            source.chmod(0o777)
            mode = "ro" if mount.get("readOnly") else "rw"
            options.append(f"--volume={source}:{mount['mountPath']}:{mode}")
        self.run(*options, *source_of(container["image"]), *container["args"])

    @staticmethod
    def ask(*words):
        return json.loads(run(*PODMAN, "exec", "brokerguard", "brokerguard", *words, "--json"))

    def passes_its_probes(self):
        for kind in ["startupProbe", "livenessProbe", "readinessProbe"]:
            probe = self.containers["brokerguard"][kind]["httpGet"]
            url = f"http://127.0.0.1:{probe['port']}{probe['path']}"
            urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url, timeout=10)
        return self.ask("ping", "--socket", "/run/brokerguard/control.sock")["rounds"] > 0

    def is_guarded(self):
        status = self.ask("status")
        judged = [it for it in status["policies"] if it["state"] == "active" and it["fuel"] > 0]
        return status["broker"]["up"] and len(judged) >= 8 and not status["undecided"]

    def fires(self, rule):
        findings = self.ask("status")["findings"]
        return any(it["rule"] == rule and it["state"] == "firing" for it in findings)


def guard(pod, log_dirs):
    # Kubernetes promises no order, and this is the worst.
    pod.start("brokerguard")
    expect("the probes pass with no broker and no JMX files", eventually(pod.passes_its_probes))
    pod.start("brokerguard-attach")
    pod.start("kafka")
    expect("the agent reads the broker, and can judge every rule", eventually(pod.is_guarded))
    expect("over secure JMX", "insecure" not in json.dumps(pod.ask("status")["warnings"]))
    sizes = [it["value"] for it in pod.ask("metrics", "kafka.log_dir.capacity")]
    expect("it measures the broker's own disks", sizes == [200 << 20] * log_dirs)


def main():
    HERE.mkdir()
    run("mount", "-t", "tmpfs", "-o", "mode=755", "tmpfs", HERE)
    run("ip", "link", "set", "lo", "up")
    plain, strimzi, config = admitted_pods()
    load_images()
    image = plain["containers"][-1]["image"]
    user = run(*PODMAN, "image", "inspect", "--format={{.Config.User}}", image)
    expect("the image's own user is not root", user.strip() == "65532:65532")
    with ExitStack() as stack:
        pod = Pod(stack, "plain", plain, config)
        guard(pod, log_dirs=1)
        run(*PODMAN, "kill", "kafka")
        expect("it finds the broker down", eventually(lambda: pod.fires("broker-down")))
        expect("and its probes still pass", pod.passes_its_probes())
        pod.start("kafka")
        expect("it reads the broker's next container", eventually(pod.is_guarded))
    with ExitStack() as stack:
        pod = Pod(stack, "strimzi", strimzi, config)
        guard(pod, log_dirs=2)
        state = pod.folder / "data-0/brokerguard/node.json"
        expect("its state is on the broker's volume", eventually(state.exists))


main()
