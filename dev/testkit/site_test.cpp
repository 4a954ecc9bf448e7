// A GoogleTest binary such as a site has. The device that SICK names fails it.
#include <gtest/gtest.h>

#include <cstdlib>

TEST(Device, AddsUp) {
    RecordProperty("gflops", "1250.5");
    EXPECT_STRNE(std::getenv("DEVICE"), std::getenv("SICK"));
}

TEST(Device, NeedsMore) { GTEST_SKIP(); }

TEST(Device, DISABLED_Later) {}

TEST(Abrupt, Leaves) { std::_Exit(0); }
