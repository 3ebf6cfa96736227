from federation.hardware.access import Access
from federation.hardware.bmc import Bmc
from federation.hardware.ipmi import Ipmi
from federation.hardware.redfish.driver import Redfish


def open_bmc(access: Access) -> Bmc:
    """Nothing is sent until it is asked something."""
    return Ipmi(access) if access.address.scheme == "ipmi" else Redfish(access)
