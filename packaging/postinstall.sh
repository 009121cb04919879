#!/bin/sh
# An upgrade restarts the host service if it runs. Its table, cache and certificates stay.
if [ -z "${DPKG_ROOT:-}" ] && [ -d /run/systemd/system ]; then
	systemctl daemon-reload && systemctl try-restart virtshift.service ||
		echo 'virtshift: the host service was not restarted; run: systemctl restart virtshift' >&2
fi
