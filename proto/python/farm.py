"""A client of a gpufarm coordinator. A call that is refused raises grpc.RpcError."""

import time
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path

import grpc

from gpufarm.v1.health_pb2 import NodeHealth
from gpufarm.v1.operator_pb2 import GetHealthRequest, RunUpdate, WatchRunRequest
from gpufarm.v1.operator_pb2_grpc import OperatorStub
from gpufarm.v1.run_pb2 import NodeFilter, Run, Selection, SubmitRequest

# In seconds: how long a coordinator may take over one answer, and how long it may be gone.
TIMEOUT = 60.0
PATIENCE = 120.0

OPTIONS = [
    # Like farmctl, it goes to the coordinator directly, whatever https_proxy says.
    ("grpc.enable_http_proxy", 0),
    ("grpc.max_reconnect_backoff_ms", 2000),
    ("grpc.keepalive_time_ms", 30_000),
    ("grpc.http2.max_pings_without_data", 0),
]


def connect(address: str, credentials: Path | None = None) -> grpc.Channel:
    """Reaches HOST:PORT, by mutual TLS with a folder of credentials, or else in plain text."""
    if credentials is None:
        return grpc.insecure_channel(address, OPTIONS)
    tls = grpc.ssl_channel_credentials(
        root_certificates=(credentials / "ca.crt").read_bytes(),
        private_key=(credentials / "tls.key").read_bytes(),
        certificate_chain=(credentials / "tls.crt").read_bytes(),
    )
    return grpc.secure_channel(address, tls, OPTIONS)


class Farm:
    """The commonest calls. `operator` has them all."""

    def __init__(self, channel: grpc.Channel) -> None:
        self.operator = OperatorStub(channel)

    def submit(
        self, selection: Selection, nodes: Sequence[str] = (), key: str | None = None
    ) -> Run:
        """Starts a run. To repeat a call whose answer was lost, give both the same key."""
        request = SubmitRequest(
            key=key or uuid.uuid4().hex, selection=selection, nodes=NodeFilter(names=nodes)
        )
        return self.operator.Submit(request, timeout=TIMEOUT)

    def watch(self, run: str) -> Iterator[RunUpdate]:
        """Follows a run to its end, through restarts of the coordinator. No trouble comes twice."""
        request = WatchRunRequest(run=run)
        lost: float | None = None
        while True:
            try:
                for update in self.operator.WatchRun(request):
                    lost = None
                    if update.troubles:
                        request.after = update.troubles[-1].id
                    yield update
                return
            except grpc.RpcError as error:
                lost = lost or time.monotonic()
                is_away = error.code() == grpc.StatusCode.UNAVAILABLE
                if not is_away or time.monotonic() - lost > PATIENCE:
                    raise
            time.sleep(0.5)

    def health(self, nodes: Sequence[str] = ()) -> list[NodeHealth]:
        """The states of these nodes or hostlists, or of all, with their reasons."""
        request = GetHealthRequest(nodes=NodeFilter(names=nodes), brief=True)
        return list(self.operator.GetHealth(request, timeout=TIMEOUT))
