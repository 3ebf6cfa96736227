"""An emulated Redfish BMC and DCGM exporter for each node. Only the power switch does anything real."""
