CFLAGS ?= -O2 -g
PACKAGES := gsl hdf5 libcjson lua5.4 zlib
FLAGS := -std=c11 -D_XOPEN_SOURCE=700 -ffp-contract=off -Wall -Wextra -Wshadow -Isim $(shell pkg-config --cflags $(PACKAGES))
SOURCES := $(wildcard sim/*/*.c)

build/dryepoch: $(SOURCES:%.c=build/%.o)
	$(CC) $(CFLAGS) -o $@ $^ $(shell pkg-config --libs $(PACKAGES))

build/%.o: %.c
	@mkdir -p $(@D)
	$(CC) $(FLAGS) $(CFLAGS) -MMD -c $< -o $@

-include $(SOURCES:%.c=build/%.d)
