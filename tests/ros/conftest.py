"""Real nodes in processes of their own, and a test node that talks to them over DDS on this machine alone."""

import fcntl
import importlib.util
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import rclpy
from diagnostic_msgs.msg import DiagnosticArray
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState, GetState
from rcl_interfaces.srv import SetParametersAtomically
from rclpy.executors import SingleThreadedExecutor
from rclpy.parameter import Parameter
from rclpy.signals import SignalHandlerOptions
from sensor_msgs.msg import CameraInfo, Image
from tf2_msgs.msg import TFMessage

from epivot.camera import Camera
from epivot.geometry import camera_mount, invert, planar_pose
from epivot.recordings.decoding import stamp_ns
from epivot.settings import describe
from epivot.sim import BuiltinSimulator, Renderer, SimulatorSettings, Tour
from epivot_ros import messages, qos
from epivot_ros.parameters import plain
from vot_node.settings import VotSettings

ROOT = Path(__file__).parents[2]
PATIENCE_S = 240  # only a failure takes this long; a first run compiles
SHARED_TOPICS = ("tf", "tf_static", "clock", "diagnostics")
_numbers = count()


def pytest_collection_modifyitems(items):
    for item in items:
        if "ros" in item.fixturenames:
            item.add_marker(pytest.mark.ros)


def missing(reason):
    """In CI nothing may be missing."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


@contextmanager
def free_domain():
    """One that no other run of the tests is using, since some tests see the whole graph."""
    for domain in range(80, 100):
        with Path(tempfile.gettempdir(), f"epivot-{os.getuid()}-domain-{domain}").open("w") as claim:
            try:
                fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                continue
            yield domain
            return


@pytest.fixture(scope="session")
def ros(tmp_path_factory):
    with free_domain() as domain, pytest.MonkeyPatch.context() as patch:
        for name in ("ROS_STATIC_PEERS", "ROS_DISCOVERY_SERVER", "FASTRTPS_DEFAULT_PROFILES_FILE"):
            patch.delenv(name, raising=False)
        patch.setenv("ROS_DOMAIN_ID", str(domain))
        patch.setenv("ROS_PYTHON_CHECK_FIELDS", "1")  # in the nodes, as Humble always does
        patch.setenv("ROS_LOG_DIR", str(tmp_path_factory.mktemp("ros_log")))
        if os.environ.get("ROS_DISTRO") == "humble":
            patch.setenv("ROS_LOCALHOST_ONLY", "1")
            patch.setenv("FASTRTPS_DEFAULT_PROFILES_FILE", os.devnull)
        else:
            patch.setenv("ROS_AUTOMATIC_DISCOVERY_RANGE", "LOCALHOST")
            patch.setenv("FASTRTPS_DEFAULT_PROFILES_FILE", str(ROOT / "launch/fastdds.xml"))
        rclpy.init(args=[], signal_handler_options=SignalHandlerOptions.NO)
        yield
        rclpy.shutdown()


class Process:
    def __init__(self, command, log, **options):
        self.log = log
        with log.open("w") as file:
            self.popen = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, stdout=file, stderr=file, **options
            )

    @property
    def output(self):
        return self.log.read_text()

    def wait(self):
        return self.popen.wait(PATIENCE_S)

    def stop(self):
        self.popen.send_signal(signal.SIGINT)
        try:
            return self.popen.wait(60)
        finally:
            self.popen.kill()
            print(self.output)


class Graph(ExitStack):
    """A namespace of its own. Nodes that it starts have even /tf and /diagnostics inside it."""

    def __init__(self, folder, namespace=None):
        super().__init__()
        self.folder, self.namespace = folder, namespace or f"/test_{os.getpid()}_{next(_numbers)}"
        self.node = rclpy.create_node(f"tester_{next(_numbers)}", namespace=self.namespace)
        self.callback(self.node.destroy_node)
        self.executor = SingleThreadedExecutor()
        self.executor.add_node(self.node)
        self.running = []

    def start(self, module, parameters=None, python=sys.executable, **options):
        rules = [f"__ns:={self.namespace}", *(f"/{topic}:={topic}" for topic in SHARED_TOPICS)]
        arguments = [part for rule in rules for part in ("-r", rule)]
        arguments += [
            part for name, value in (parameters or {}).items() for part in ("-p", f"{name}:={value}")
        ]
        return self.spawn([python, "-m", module, "--ros-args", *arguments], **options)

    def own_tf_node(self):
        """A node that only publishes, with /tf and /clock inside the namespace."""
        rules = [part for topic in SHARED_TOPICS for part in ("-r", f"/{topic}:={topic}")]
        name = f"driver_{next(_numbers)}"
        node = rclpy.create_node(name, namespace=self.namespace, cli_args=["--ros-args", *rules])
        self.callback(node.destroy_node)
        return node

    def spawn(self, command, **options):
        process = Process(command, self.folder / f"{next(_numbers)}.log", **options)
        self.callback(process.stop)
        self.running.append(process)
        return process

    def listen(self, kind, topic, profile=100):
        """A list that fills as the test waits."""
        received = []
        self.node.create_subscription(kind, topic, received.append, profile)
        return received

    def publisher(self, kind, topic, profile=10):
        publisher = self.node.create_publisher(kind, topic, profile)
        self.until(publisher.get_subscription_count)
        return publisher

    def check(self):
        assert not any(process.popen.poll() for process in self.running), "a node failed"

    def until(self, condition, meanwhile=None, every_s=0.05):
        """Spins until the condition gives something, calling `meanwhile` now and then."""
        deadline_s, due_s = time.monotonic() + PATIENCE_S, 0
        while not (result := condition()):
            assert time.monotonic() < deadline_s, "it never happened"
            self.check()
            if meanwhile and time.monotonic() >= due_s:
                meanwhile()
                due_s = time.monotonic() + every_s
            self.executor.spin_once(timeout_sec=0.01)
        return result

    def call(self, kind, name, **fields):
        client = self.node.create_client(kind, name)
        self.until(client.service_is_ready)
        # Fast DDS drops the answer if the server has not yet discovered a new client, so ask again.
        futures = []
        done = self.until(
            lambda: [future for future in futures if future.done()],
            lambda: futures.append(client.call_async(kind.Request(**fields))),
            every_s=PATIENCE_S / 4,
        )
        self.node.destroy_client(client)
        return done[0].result()

    def set(self, node, values):
        parameters = [Parameter(name, value=value).to_parameter_msg() for name, value in values.items()]
        return self.call(
            SetParametersAtomically, f"{node}/set_parameters_atomically", parameters=parameters
        ).result

    def change(self, node, transition):
        identity = getattr(Transition, f"TRANSITION_{transition.upper()}")
        return self.call(ChangeState, f"{node}/change_state", transition=Transition(id=identity)).success

    def state(self, node):
        return self.call(GetState, f"{node}/get_state").current_state.label

    def status(self, part, accept=lambda status: True, meanwhile=None, topic="diagnostics", every_s=0.05):
        """The next diagnostic status of that part which `accept` takes, with its values as a dictionary."""
        found = []

        def receive(message):
            found.extend(s for s in message.status if s.name.endswith(part) and accept(s))

        subscription = self.node.create_subscription(DiagnosticArray, topic, receive, 10)
        status = self.until(lambda: found, meanwhile, every_s)[0]
        self.node.destroy_subscription(subscription)
        return status, {pair.key: pair.value for pair in status.values}

    def problem(self, part, text, meanwhile=None):
        return self.status(part, lambda status: text in status.message, meanwhile)[0]


@pytest.fixture
def graph(ros, tmp_path):
    with Graph(tmp_path) as graph:
        yield graph


@pytest.fixture(scope="module")
def module_graph(ros, tmp_path_factory):
    with Graph(tmp_path_factory.mktemp("nodes")) as graph:
        yield graph


@pytest.fixture
def reconfigure(module_graph, tmp_path):
    """Gives a test one of `module_graph`'s nodes afresh, which is far quicker than starting a process."""
    with Graph(tmp_path, module_graph.namespace) as graph:
        graph.running = module_graph.running

        def configure(node, defaults, values):
            for transition in ("deactivate", "cleanup"):
                module_graph.change(node, transition)
            fresh = {setting.name: plain(setting.value) for setting in describe(defaults)}
            assert module_graph.set(node, {**fresh, "use_sim_time": False, **values}).successful
            assert module_graph.change(node, "configure")
            assert module_graph.change(node, "activate")
            return graph

        yield configure


@pytest.fixture(scope="module")
def vot_process(module_graph):
    return module_graph.start("vot_node", {"odometry.method": "geometry"})


@pytest.fixture
def vot(vot_process, reconfigure):
    return lambda **values: reconfigure("vot_node", VotSettings(), {"odometry.method": "geometry", **values})


@pytest.fixture(scope="session")
def home():
    return BuiltinSimulator(SimulatorSettings(home=2, camera="challenge"))


class Driver:
    """A camera driver on a robot that sways from side to side, with the camera off-centre and tilted."""

    base_T_camera = planar_pose(0.15, -0.1, 0.2) @ camera_mount(0.8, 0.3)
    period_ns = 50_000_000

    def __init__(self, graph, renderer, start, *, size=(240, 136), reliable=True, mounted=True, info=True):
        self.graph, self.renderer, self.world_T_start = graph, renderer, start
        self.camera = Camera.from_fov(*size, 70)
        self.stamp_ns, self.frames, self.sway, self.with_info = 100 * 10**9, 0, 1.0, info
        self.truth = {}  # the base in its frame at the start, by stamp
        profile, node = qos.streaming(10, reliable=reliable), graph.node
        self.images = {
            name: node.create_publisher(Image, f"{name}/image", profile) for name in ("rgb", "depth")
        }
        self.info = node.create_publisher(CameraInfo, "rgb/camera_info", profile)
        if mounted:
            self.mount()

    def mount(self, parent="base_link", topic="tf_static"):
        edge = messages.transform(0, parent, "lens", self.base_T_camera)
        self.graph.node.create_publisher(TFMessage, topic, qos.latched()).publish(
            TFMessage(transforms=[edge])
        )

    def advance(self):
        self.stamp_ns, self.frames = self.stamp_ns + self.period_ns, self.frames + self.sway
        self.truth[self.stamp_ns] = pose = self.pose(self.frames)
        return self.renderer.render(self.camera, self.world_T_start @ pose @ self.base_T_camera)

    @staticmethod
    def pose(frames):
        return planar_pose(0.2 * np.sin(frames / 12), 0.05 * np.sin(frames / 9), 0.2 * np.sin(frames / 15))

    def send(self, streams=("rgb", "depth"), change=lambda name, image: image):
        view = self.advance()
        header = messages.header(self.stamp_ns, "lens")
        images = {"rgb": messages.image(header, view.rgb), "depth": messages.image(header, view.depth_m)}
        # First, since on a busy machine a slow change would make depth too late for its colour image.
        changed = [(name, change(name, images[name])) for name in streams]
        if self.with_info:
            self.info.publish(messages.camera_info(header, self.camera))
        for name, image in changed:
            self.images[name].publish(image)

    def track(self, poses, frames, send=None, **how):
        """Sends each frame when the last has a pose, so that the machine's speed plays no part."""
        send = send or partial(self.send, **how)
        self.graph.until(lambda: poses, send, every_s=0.2)
        for _ in range(frames):
            before_ns = self.stamp_ns
            self.graph.until(lambda at=before_ns: at < stamp_ns(poses[-1]) == self.stamp_ns, send, every_s=3)

    def motion(self, first_ns, last_ns):
        return invert(self.truth[first_ns]) @ self.truth[last_ns]


@pytest.fixture(scope="session")
def driver(home):
    """The robot starts facing one of the home's objects."""
    start, renderer = Tour(home, 0.1).start, Renderer(home.scene)
    return lambda graph, **options: Driver(graph, renderer, start, **options)


@pytest.fixture(scope="session")
def workspace(tmp_path_factory):
    """The environment after `colcon build` in ros_ws, built elsewhere so as to leave the user's alone."""
    folder = tmp_path_factory.mktemp("ros_ws")
    places = ["--build-base", folder / "build", "--install-base", folder / "install", "--symlink-install"]
    colcon = [sys.executable, "-m", "colcon", "--log-base", folder / "log", "build", *places]
    subprocess.run(colcon, cwd=ROOT / "ros_ws", check=True)
    return ["sh", "-c", 'here=$PWD; cd "$0"; . ./setup.sh; cd "$here"; exec "$@"', folder / "install"]


@pytest.fixture(scope="session")
def launcher(workspace):
    """A command to which the package, the file and its arguments are added."""
    if shutil.which("ros2"):
        return [*workspace, "ros2", "launch"]
    if not importlib.util.find_spec("play_launch"):
        missing("there is neither `ros2 launch` nor play_launch")
    ask = "import sysconfig; print(sysconfig.get_config_var('LIBDIR'), end='')"
    found = subprocess.run(
        ["env", "PYENV_VERSION=3.10", "python3.10", "-c", ask], capture_output=True, text=True
    )
    libraries = os.pathsep.join(filter(None, [found.stdout, os.environ.get("LD_LIBRARY_PATH")]))
    command = [
        *workspace,
        "env",
        f"LD_LIBRARY_PATH={libraries}",
        sys.executable,
        "-c",
        "import play_launch.cli as c; c.main()",
    ]
    if os.access("/sys/fs/cgroup", os.W_OK):  # as root it would rearrange the machine's control groups
        hide = 'mount -t tmpfs -o ro none /sys/fs/cgroup && exec "$@"'
        command = ["unshare", "--mount", "sh", "-c", hide, "sh", *command]
    if (trial := subprocess.run([*command, "--version"], capture_output=True, text=True)).returncode:
        missing(f"play_launch needs libz3 and Python 3.10's library: {trial.stderr.strip()}")
    return [*command, "launch", "--disable-all"]


@pytest.fixture
def launch(launcher, graph):
    def start(file, **arguments):
        pairs = [f"{name}:={value}" for name, value in {"namespace": graph.namespace, **arguments}.items()]
        return graph.spawn([*launcher, "epivot", file, *pairs], cwd=graph.folder)

    return start


CLOUD_LIBRARY = """
import array
from sensor_msgs.msg import PointCloud2

def create_cloud_xyz32(header, points):
    assert points.dtype == "float32" and points.shape[1:] == (3,) and len(points)
    return PointCloud2(header=header, height=1, width=len(points), data=array.array("B", points.tobytes()))
"""


@pytest.fixture(scope="session")
def cloud_library(ros, tmp_path_factory):
    """An environment with sensor_msgs_py. The wheels lack it, so there a double packs the points."""
    if importlib.util.find_spec("sensor_msgs_py"):
        return None
    tmp_path = tmp_path_factory.mktemp("doubles")
    (tmp_path / "sensor_msgs_py").mkdir()
    (tmp_path / "sensor_msgs_py/point_cloud2.py").write_text(CLOUD_LIBRARY)
    return os.environ | {
        "PYTHONPATH": os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", str(ROOT))])
    }
