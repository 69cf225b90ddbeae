"""The camera and both nodes, each in a process that is killed without warning and started again."""

from nav_msgs.msg import Odometry
from vision_msgs.msg import Detection2DArray, Detection3DArray


def test_any_process_may_be_killed_and_started_again(graph):
    parameters = {
        "habitat_bridge": {"rate": 5},
        "vot_node": {"odometry.method": "geometry"},
        "retrieval_node": {"gallery": graph.folder / "gallery.db", "max_update_rate": 2},
    }
    processes = {name: graph.start(name, values) for name, values in parameters.items()}
    poses, looks = graph.listen(Odometry, "odom"), graph.listen(Detection2DArray, "detections")
    memories = graph.listen(Detection3DArray, "objects")  # sent only for a look that has a pose

    def go_on(*outputs):
        for received in outputs:
            received.clear()
        graph.until(lambda: all(len(received) >= 4 for received in outputs))

    def both_name_the_silence():
        for node in ("vot_node", "retrieval_node"):
            graph.status(f"{node}: camera", lambda status: status.level == status.ERROR)

    go_on(poses, looks, memories)
    for victim, meanwhile in [
        ("retrieval_node", lambda: go_on(poses)),
        ("vot_node", lambda: go_on(looks)),
        ("habitat_bridge", both_name_the_silence),  # it returns with its clock at zero
    ]:
        graph.running.remove(processes[victim])
        processes[victim].popen.kill()
        processes[victim].wait()
        meanwhile()
        processes[victim] = graph.start(victim, parameters[victim])
        go_on(poses, looks, memories)
    assert all(process.popen.poll() is None for process in processes.values())
    assert not any("Traceback" in process.output for process in processes.values())
