# make install [PREFIX=/usr/local] [DESTDIR=] [PROFILE=release]
PREFIX ?= /usr/local
PROFILE ?= release
CARGO ?= cargo
CARGO_TARGET_DIR ?= ../target
BUILT := $(CARGO_TARGET_DIR)/$(if $(filter dev,$(PROFILE)),debug,$(PROFILE))
VERSION = $(shell sed -n 's/^version = "\(.*\)"/\1/p' ../Cargo.toml)

.PHONY: all install
all:
	$(CARGO) build --profile $(PROFILE) --target-dir $(CARGO_TARGET_DIR)

install: all
	install -d $(DESTDIR)$(PREFIX)/include $(DESTDIR)$(PREFIX)/lib/pkgconfig
	install -m 644 include/trace_rs.h $(DESTDIR)$(PREFIX)/include
	install -m 644 $(BUILT)/libtrace_rs.so $(BUILT)/libtrace_rs.a $(DESTDIR)$(PREFIX)/lib
	sed -e 's|@PREFIX@|$(PREFIX)|' -e 's|@VERSION@|$(VERSION)|' trace-rs.pc.in >$(DESTDIR)$(PREFIX)/lib/pkgconfig/trace-rs.pc
