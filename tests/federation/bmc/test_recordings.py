"""`moorage hardware probe` on trees recorded from real BMCs. Each value here is in the files."""

import json

import pytest
from click.testing import CliRunner

from portal.cli.main import main
from tests.support import bmc as fake
from tests.support.bmc import FakeBmc, driver, recorded_tree

pytestmark = pytest.mark.skipif(not fake.RECORDINGS.is_dir(), reason="The recordings aren't here.")

H100 = "H100 80GB HBM3"
# Model, health, watts, the inlet, the cap, the GPUs' models, and entries in the logs.
TREES = {
    "public-rackmount1": ("3500", "warning", 344, 25, 500, [], 2),
    "dell": ("PowerEdge R750", "ok", 614, 25, 1205, ["NVIDIA H100 PCIe"], 5),
    "hpe": ("ProLiant DL385 Gen10 Plus v2", "critical", 531, 20, None, [], 5),
    "supermicro": ("SYS-821GE-TNHR", "ok", 2161, 21, None, [], 82),
    # Its own meter reads nothing, and its cap of 500 W is a placeholder. All 120 sensors claim to be intakes.
    "nvidia_viking": ("DGXH100", "ok", None, 22, None, [H100] * 8, 100),
    # The chassis that its system links to isn't the one with the meter.
    "nvidia_gb200": ("GB200 NVL", "ok", 1073.190183, None, None, [""] * 4, 10),
}


def probe(name, *options, path=""):
    with FakeBmc(recorded_tree(name)) as bmc:
        login = {"BMC_USER": fake.USER, "BMC_PASSWORD": fake.PASSWORD}
        result = CliRunner().invoke(main, ["hardware", "probe", bmc.url + path, *options], env=login)
        assert (result.exit_code, bmc.sessions, bmc.changes) == (0, set(), []), result.output
    return json.loads(result.stdout) if options else result.stdout


def sensors(row):
    return {sensor["name"]: (sensor["value"], sensor["unit"]) for sensor in row["sensors"]}


def test_no_tree_is_left_out():
    assert {folder.parent.name for folder in fake.RECORDINGS.glob("*/*/redfish")} == set(TREES)


@pytest.mark.parametrize("name", TREES)
def test_each_tree_gives_its_values(name):
    row = probe(name, "--json")
    figures = [row[key] for key in ("health", "watts", "celsius", "cap_watts")]
    gpus = [gpu["model"] for gpu in row["gpus"]]
    assert (row["inventory"]["model"], *figures, gpus, len(row["log"])) == TREES[name]
    assert (row["power_state"], row["emulated"], bool(row["faults"])) == ("on", False, row["health"] != "ok")


def test_faulty_parts_are_named():
    assert probe("public-rackmount1", "--json")["faults"] == [
        "Power Supply Bay: warning",
        "Sensor 'CPU1 Temp' reading of 44 (Cel) is above the 42 upper caution threshold.",
    ]
    assert "Fault: Storage: critical" in probe("hpe")


def test_firmware_fans_and_logs_are_read():
    dell = probe("dell", "--json")
    assert dell["inventory"]["firmware"] == {"BIOS": "1.8.2", "BMC iDRAC.Embedded.1": "6.00.30.00"}
    assert sensors(dell)["System Board Fan1A"] == (18600, "RPM")
    assert dell["log"][-1]["at"] == "2024-06-11T05:13:00+00:00"
    gb200 = probe("nvidia_gb200", "--json")
    assert sensors(gb200)["Chassis Fan #Chassis_0_FAN_1_FRONT"] == (6553, "RPM")
    assert sensors(gb200)["Chassis Fan #Chassis_0_FAN_1_PWM"][1] == "%"
    assert gb200["gpus"][0]["watts"] is None
    first = {"at": "2025-01-03T09:25:36+00:00", "severity": "critical"}
    assert any(first.items() <= entry.items() for entry in gb200["log"])


def test_absent_sensors_are_not_read_as_zero():
    temperatures = [s["value"] for s in probe("hpe", "--json")["sensors"] if s["kind"] == "temperature"]
    assert (len(temperatures), 0 in temperatures) == (47, False)


def test_gpus_are_found_in_a_second_system_unless_one_is_named():
    row = probe("nvidia_viking", "--json")
    assert [(gpu["watts"], gpu["celsius"]) for gpu in row["gpus"][:2]] == [(71.586, 60), (73.763, None)]
    assert sensors(row)["Chassis HGX_Chassis_0"] == (825.38, "W")
    assert probe("nvidia_viking", "--json", path="/redfish/v1/Systems/DGX")["gpus"] == []


def test_a_chassis_with_only_the_newer_resources_is_read_and_capped():
    tree = recorded_tree("public-rackmount1")
    del tree["/redfish/v1/Chassis/1U/Power"], tree["/redfish/v1/Chassis/1U/Thermal"]
    metrics = "/redfish/v1/Chassis/1U/EnvironmentMetrics"
    with FakeBmc(tree) as bmc:
        reading = driver(bmc.url).read()
        assert (reading.watts, reading.celsius, reading.cap_watts) == (374, 24.8, 500)
        driver(bmc.url).cap(400)
        assert bmc.changes == [(metrics, {"PowerLimitWatts": {"SetPoint": 400, "ControlMode": "Automatic"}})]
        del tree[metrics]
        assert driver(bmc.url).read().watts == 374  # from Sensors


@pytest.mark.parametrize(
    ("name", "host"),
    {
        "public-rackmount1": "437XR1138R2",
        "dell": "System.Embedded.1",
        "hpe": "1",
        "supermicro": "1",
        "nvidia_viking": "DGX",
        "nvidia_gb200": "System_0",
    }.items(),
)
def test_commands_go_to_the_host(name, host):
    with FakeBmc(recorded_tree(name)) as bmc:
        driver(bmc.url).switch("reset")
        target = f"/redfish/v1/Systems/{host}/Actions/ComputerSystem.Reset"
        assert bmc.changes == [(target, {"ResetType": "ForceRestart"})]
