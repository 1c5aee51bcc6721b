# Builds each backend where a server looks for it: BACKENDS/NAME/libtriton_NAME.so.
BACKENDS ?= backends
# The folder that holds triton/core/tritonbackend.h. Triton's own headers do as well.
INCLUDE  ?= ../../cpp/include
CXXFLAGS ?= -O2 -g -Wall -Wextra

all: $(BACKENDS)/identity/libtriton_identity.so $(BACKENDS)/cascade/libtriton_cascade.so

$(BACKENDS)/identity/libtriton_identity.so: identity.cc backend.h
$(BACKENDS)/cascade/libtriton_cascade.so: cascade.cc backend.h call.h

# There is no server library to link: the server that loads a backend supplies the API.
%.so: exports.map
	mkdir -p $(@D)
	$(CXX) -std=c++17 -shared -fPIC -pthread -I$(INCLUDE) $(CXXFLAGS) $(LDFLAGS) \
		-Wl,--version-script=exports.map -o $@ $(filter %.cc,$^) $(LDLIBS)

.PHONY: all
