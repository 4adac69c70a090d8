// The host headers compile as C++, and their calls link with C names.
#include <headrace/headrace.h>
#include <headrace/launch.h>

#include <cerrno>
#include <cstdio>

int main() {
    hr_options options = HR_OPTIONS_INIT;
    options.device = HR_DEVICE_CPU;
    options.cache_bytes = 1 << 20;
    hr_store_options store_options = HR_STORE_OPTIONS_INIT;
    hr_context *context = nullptr;
    hr_store *store = nullptr;

    bool works = hr_create(&options, &context) == 0 && hr_processor_count(context) > 0 &&
                 hr_open(context, "no/such/file", HR_READ, &store_options, &store) == -ENOENT;
    if (hr_destroy(context) == 0 && works)
        return 0;
    std::fprintf(stderr, "last error: %s\n", hr_last_error());
    return 1;
}
