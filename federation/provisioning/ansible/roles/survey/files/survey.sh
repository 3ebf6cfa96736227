# What the roles need to know of a host, which may have no Python yet. It changes nothing.
say() { printf 'moorage:%s=%s\n' "$1" "$2"; }
answer() { name=$1; shift; if "$@" >/dev/null 2>&1; then say "$name" yes; else say "$name" no; fi; }
contained() {
    [ -e /run/systemd/container ] || [ -e /.dockerenv ] || [ -e /run/.containerenv ] ||
        tr '\0' '\n' </proc/1/environ | grep -q '^container=' || systemd-detect-virt --container
}
PATH=$PATH:/usr/sbin:/sbin
. /etc/os-release
say id "$ID"
say version "${VERSION_ID:-0}"
say kernel "$(uname -r)"
say machine "$(uname -m)"
say name "$(uname -n)"
say uid "$(id -u)"
say cluster "$(cat /etc/moorage/cluster 2>/dev/null)"
answer container contained
answer slurm grep -qi '^ *ClusterName' /etc/slurm/slurm.conf
answer cloud_init test -d /etc/cloud/cloud.cfg.d
answer firewalld firewall-cmd --state
answer ufw grep -qx ENABLED=yes /etc/ufw/ufw.conf
answer nvidia test -e /proc/driver/nvidia/version
answer fabric_manager command -v nv-fabricmanager
answer computed test -e /var/lib/moorage/started/slurmd
python=
for candidate in /usr/bin/python3 /usr/bin/python3.12 /usr/bin/python3.11; do
    if "$candidate" -c 'import ctypes, sys; sys.exit(sys.version_info < (3, 9))' 2>/dev/null; then
        python=$candidate
        break
    fi
done
say python "$python"
