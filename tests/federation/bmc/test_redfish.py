"""The Redfish driver's manners: logins, pages, links, certificates and limits."""

import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st

from federation.hardware.access import Address
from federation.hardware.bmc import BmcError, Declined, Switch, Unsure
from federation.hardware.redfish import driver as redfish
from federation.hardware.redfish import visit
from portal.cli.main import main
from tests.support import bmc as fake
from tests.support.bmc import LOG, POWER, RESET, ROOT, SESSIONS, SYSTEM, THERMAL, FakeBmc, driver, entry, to


@pytest.fixture
def bmc():
    with FakeBmc() as running:
        yield running


def test_a_session_is_reused_renewed_and_closed(bmc):
    client = driver(bmc.url)
    client.read()
    client.read()
    assert bmc.requests.count(("POST", SESSIONS)) == 1
    bmc.sessions.clear()
    assert client.read().watts == 900
    assert (bmc.requests.count(("POST", SESSIONS)), len(bmc.sessions)) == (2, 1)
    client.close()
    assert bmc.sessions == set()


def test_a_wrong_password_is_tried_once_a_poll(bmc):
    with pytest.raises(Declined, match="refused the login"):
        driver(bmc.url, "wrong").read()
    assert bmc.requests == [("GET", ROOT), ("POST", SESSIONS)]


@pytest.mark.parametrize("code", [405, 503])
def test_without_a_session_the_login_goes_with_each_request(bmc, code):
    bmc.quirks["POST", SESSIONS] = fake.answering(code)
    assert driver(bmc.url).read().watts == 900


def test_inventory_is_read_less_often_than_health(bmc, monkeypatch):
    firmware = f"{ROOT}/UpdateService/FirmwareInventory"
    bmc.tree[ROOT]["UpdateService"] = to(f"{ROOT}/UpdateService")
    bmc.tree[f"{ROOT}/UpdateService"] = {"FirmwareInventory": to(firmware)}
    bmc.tree |= {firmware: fake.listing(f"{firmware}/1"), f"{firmware}/1": {"Name": "CPLD", "Version": "3"}}
    client = driver(bmc.url)
    assert [client.read().inventory.firmware["CPLD"] for _ in range(3)] == ["3"] * 3
    assert (bmc.requests.count(("GET", firmware)), bmc.requests.count(("GET", THERMAL))) == (1, 3)
    monkeypatch.setattr(redfish, "SURVEY_SECONDS", 0)
    client = driver(bmc.url)
    client.read()
    bmc.tree[f"{firmware}/1"]["Version"] = "4"
    client.read()
    assert client.read().inventory.firmware["CPLD"] == "4"


def test_a_part_that_stops_answering_is_not_taken_to_be_well(bmc):
    client = driver(bmc.url)
    assert client.read().health == "ok"
    bmc.quirks["GET", THERMAL] = fake.answering(503)
    reading = client.read()
    assert (reading.health, reading.celsius, reading.watts) == ("unknown", None, 900)


def test_a_meter_that_reads_zero_while_it_is_on_is_unknown(bmc):
    bmc.tree[POWER]["PowerControl"][0]["PowerConsumedWatts"] = 0
    assert driver(bmc.url).read().watts is None


def test_a_faulty_memory_module_is_named(bmc):
    unwell = {"Status": fake.status("Critical")}
    bmc.tree[SYSTEM] |= {**unwell, "MemorySummary": unwell, "Memory": to(memory := f"{SYSTEM}/Memory")}
    bmc.tree |= {memory: fake.listing(f"{memory}/3"), f"{memory}/3": {"Name": "DIMM A3", **unwell}}
    assert driver(bmc.url).read().faults == ("DIMM A3: critical",)


def test_a_lesser_fault_does_not_explain_a_critical_system(bmc):
    bmc.tree[SYSTEM]["Status"] = fake.status("Critical")
    bmc.tree[THERMAL]["Fans"][0]["Status"] = fake.status("Warning")
    assert driver(bmc.url).read().faults == ("Fan 1: warning", "System 1: critical")


def test_paged_collections_are_followed_but_not_for_ever(bmc):
    processors = f"{SYSTEM}/Processors"
    bmc.tree[SYSTEM]["Processors"] = to(f"{processors}?page=0")
    for n in range(50):
        following = {"Members@odata.nextLink": f"{bmc.url}{processors}?page={n + 1}"}
        bmc.tree[f"{processors}?page={n}"] = fake.listing(f"{processors}/GPU{n}") | following
        bmc.tree[f"{processors}/GPU{n}"] = {"ProcessorType": "GPU"}
    assert [gpu.name for gpu in driver(bmc.url).read().gpus] == [f"GPU{n}" for n in range(visit.MOST_PAGES)]


@pytest.mark.parametrize("newest_first", [False, True])
def test_the_newest_entries_of_a_long_log_are_read(bmc, newest_first):
    entries = [entry(n, str(n)) for n in sorted(range(3000), reverse=newest_first)]
    for skip in range(0, 3000, 50):
        bmc.tree[f"{LOG}?$skip={skip}" if skip else LOG] = {
            "Members": entries[skip : skip + 50],
            "Members@odata.count": 3000,
            "Members@odata.nextLink": f"{LOG}?$skip={skip + 50}" if skip < 2950 else None,
        }
    assert [found.text for found in driver(bmc.url).read().log] == [str(n) for n in range(2900, 3000)]


def test_no_link_or_redirect_leads_off_the_bmc(bmc):
    with FakeBmc() as other:
        bmc.tree[fake.CHASSIS]["Power"] = to(other.url + POWER)
        bmc.tree[LOG]["Members@odata.nextLink"] = other.url.removeprefix("http:") + LOG
        bmc.tree[SYSTEM]["Actions"]["#ComputerSystem.Reset"]["target"] = other.url + RESET
        bmc.quirks["GET", THERMAL] = fake.answering(307, headers={"Location": other.url + THERMAL})
        reading = driver(bmc.url).read()
        assert (reading.power, reading.watts, reading.celsius) == ("on", None, None)
        with pytest.raises(Declined, match="another host"):
            driver(bmc.url).switch(Switch.OFF)
        bmc.quirks["POST", SESSIONS] = fake.answering(307, headers={"Location": other.url + SESSIONS})
        with pytest.raises(Declined, match="another host"):
            driver(bmc.url).read()
        assert other.requests == []


def test_a_redirect_within_the_bmc_is_followed(bmc):
    bmc.tree["/elsewhere"] = bmc.tree[POWER]
    bmc.quirks["GET", POWER] = fake.answering(301, headers={"Location": "/elsewhere"})
    assert driver(bmc.url).read().watts == 900


def test_it_never_guesses_between_hosts(bmc):
    second = f"{ROOT}/Systems/2"
    bmc.tree[second] = bmc.tree[SYSTEM] | {"Status": fake.status("Critical"), "Links": {}}
    bmc.tree[f"{ROOT}/Systems"] = fake.listing(SYSTEM, second)
    with pytest.raises(Declined, match="has 2 systems"):
        driver(bmc.url).switch(Switch.OFF)
    readings = [driver(bmc.url + path).read() for path in (SYSTEM, second)]
    assert [(reading.health, reading.watts) for reading in readings] == [("ok", 900), ("critical", None)]


def test_a_whole_poll_has_a_time_out(bmc, monkeypatch):
    monkeypatch.setattr(redfish, "POLL_LIMIT", 0.05)
    bmc.quirks["all"] = lambda request: (bmc.ended.wait(0.2), request.behave())
    with pytest.raises(BmcError, match=r"more than 0\.5 s in all"):
        driver(bmc.url).read()


def test_a_log_that_hangs_costs_no_health(bmc):
    bmc.quirks["GET", LOG] = fake.hang
    reading = driver(bmc.url, timeout=2).read()
    assert (reading.health, reading.log) == ("ok", ())


def test_a_dropped_connection_is_opened_again_to_read(bmc):
    bmc.quirks["all"] = lambda request: (request.behave(), setattr(request, "close_connection", True))
    assert driver(bmc.url).read().watts == 900


@pytest.mark.parametrize("quirk", [fake.hang, fake.do_and_hang_up, fake.answering(500)])
def test_a_reset_with_no_clear_answer_is_sent_once(bmc, quirk):
    bmc.quirks["POST", RESET] = quirk
    with pytest.raises(Unsure):
        driver(bmc.url, timeout=2).switch(Switch.RESET)
    assert bmc.requests.count(("POST", RESET)) == 1


def test_a_certificate_is_verified_or_pinned_before_anything_is_sent(tmp_path):
    fingerprint = fake.write_certificate(certificate := tmp_path / "bmc.pem")
    with FakeBmc(certificate=certificate) as bmc:
        with pytest.raises(Declined, match="isn't trusted"):
            driver(bmc.url).read()
        with pytest.raises(Declined, match=f"its SHA-256 is {fingerprint}"):
            driver(bmc.url, fingerprint="0" * 64).read()
        with pytest.raises(Declined, match="mismatch"):
            driver(bmc.url.replace("localhost", "127.0.0.1"), ca_file=str(certificate)).read()
        assert bmc.requests == []
        login = {"BMC_USER": fake.USER, "BMC_PASSWORD": fake.PASSWORD}
        for options in ["--fingerprint", fingerprint.upper()], ["--ca-file", certificate], ["--insecure"]:
            result = CliRunner().invoke(main, ["hardware", "probe", bmc.url, *map(str, options)], env=login)
            assert "Box 9" in result.output


@pytest.mark.parametrize(
    "url",
    [
        "bmc",
        "ftp://bmc",
        "https://",
        "https://bmc:x",
        "https://bmc/other",
        "ipmi://-oops",
        "https://a:pw@bmc",
    ],
)
def test_a_bad_address_is_refused_without_being_repeated(url):
    with pytest.raises(Declined, match=r"^A BMC's address") as refusal:
        Address.parse(url)
    assert "pw" not in str(refusal.value)


def places(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from places(value[key])


ODD = [None, True, -1, 1e400, 10**400, "", "\0", "//[", [], [None], {}, {"@odata.id": 7}, [{"Status": 1}]]


def test_values_of_the_wrong_kind_give_a_reading_or_a_clear_error(bmc):
    @settings(max_examples=60, deadline=None, database=None)
    @given(st.data())
    def check(data):
        bmc.tree = fake.small_tree()
        for holder, key in data.draw(st.permutations(list(places(bmc.tree))))[:5]:
            holder[key] = data.draw(st.sampled_from(ODD))
        try:
            reading = driver(bmc.url).read()
        except BmcError:
            return
        assert reading.watts in (900, None)

    check()
