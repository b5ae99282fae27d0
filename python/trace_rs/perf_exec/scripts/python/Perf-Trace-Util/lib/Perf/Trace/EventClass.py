"""The names that scripts for perf import from `EventClass`: samples, sorted by the size of their raw record."""

import struct

EVTYPE_GENERIC, EVTYPE_PEBS, EVTYPE_PEBS_LL, EVTYPE_IBS = range(4)


class PerfEvent:
    """Any sample. `event_num` counts those that have been made."""

    event_num = 0

    def __init__(
        self, name: str, comm: str, dso: str, symbol: str, raw_buf: bytes, ev_type: int = EVTYPE_GENERIC
    ) -> None:
        vars(self).update(name=name, comm=comm, dso=dso, symbol=symbol, raw_buf=raw_buf, ev_type=ev_type)
        PerfEvent.event_num += 1

    def show(self) -> None:
        print("PMU event: name={name:>12}, symbol={symbol:>24}, comm={comm:>8}, dso={dso:>12}".format(**vars(self)))


class PebsEvent(PerfEvent):
    """An Intel PEBS record, which starts with the registers."""

    pebs_num = 0

    def __init__(self, name: str, comm: str, dso: str, symbol: str, raw_buf: bytes, ev_type: int = EVTYPE_PEBS) -> None:
        super().__init__(name, comm, dso, symbol, raw_buf, ev_type)
        registers = ["flags", "ip", "ax", "bx", "cx", "dx", "si", "di", "bp", "sp"]
        vars(self).update(zip(registers, struct.unpack_from("<10Q", raw_buf), strict=True))
        PebsEvent.pebs_num += 1


class PebsNHM(PebsEvent):
    """A PEBS record that ends with a load's status, address, source and latency."""

    pebs_nhm_num = 0

    def __init__(
        self, name: str, comm: str, dso: str, symbol: str, raw_buf: bytes, ev_type: int = EVTYPE_PEBS_LL
    ) -> None:
        super().__init__(name, comm, dso, symbol, raw_buf, ev_type)
        self.status, self.dla, self.dse, self.lat = struct.unpack_from("<4Q", raw_buf, 144)
        PebsNHM.pebs_nhm_num += 1


def create_event(name: str, comm: str, dso: str, symbol: str, raw_buf: bytes) -> PerfEvent:
    kinds: dict[int, type[PerfEvent]] = {144: PebsEvent, 176: PebsNHM}
    return kinds.get(len(raw_buf), PerfEvent)(name, comm, dso, symbol, raw_buf)
