/* A pool's members and volumes, as text and as JSON. */
#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "apps/common/json_output.h"
#include "cli/admin/pool.h"

static const char *const healths[] = {"healthy", "degraded", "unavailable"};
static const char *const states[] = {"online", "behind", "missing", "failed", "stale", "foreign"};

#ifdef HR_WITH_JANSSON

static json_t *volumes_of(hr_pool *pool) {
    json_t *list = json_array();
    hr_volume_status volume;
    for (uint32_t i = 0; hr_pool_get_volume(pool, i, &volume, sizeof volume) == 0; ++i)
        json_array_append_new(
            list, json_pack("{ss ss sI sI sI ss si si}", "name", volume.name, "layout",
                            volume.layout, "bytes", (json_int_t)volume.bytes, "used_bytes",
                            (json_int_t)volume.used_bytes, "stripe_bytes",
                            (json_int_t)volume.stripe_bytes, "health", healths[volume.health],
                            "redundancy", (int)volume.redundancy, "spare_losses",
                            (int)volume.spare_losses));
    return list;
}

static json_t *members_of(hr_pool *pool) {
    json_t *list = json_array();
    hr_member_status member;
    for (uint32_t i = 0; hr_pool_get_member(pool, i, &member, sizeof member) == 0; ++i)
        json_array_append_new(
            list,
            json_pack("{si so ss ss? sI sI sI so sb sb}", "number", (int)i + 1, "name",
                      json_output_text(member.name), "state", states[member.state], "domain",
                      *member.domain ? member.domain : NULL, "bytes", (json_int_t)member.bytes,
                      "used_bytes", (json_int_t)member.used_bytes, "behind_bytes",
                      (json_int_t)member.behind_bytes, "reason",
                      *member.reason ? json_output_text(member.reason) : json_null(), "end_labels",
                      (int)member.has_end_labels, "given_up", (int)member.is_given_up));
    return list;
}

static json_t *holders_of(hr_pool *pool) {
    json_t *list = json_array();
    hr_holder_status holder;
    for (uint32_t i = 0; hr_pool_get_holder(pool, i, &holder, sizeof holder) == 0; ++i)
        json_array_append_new(
            list,
            json_pack("{so sI si ss? sI sI sb sb}", "host", json_output_text(holder.host),
                      "process", (json_int_t)holder.process, "journal", (int)holder.journal,
                      "volume", *holder.volume ? holder.volume : NULL, "offset",
                      (json_int_t)holder.offset, "bytes", (json_int_t)holder.bytes, "whole_pool",
                      (int)holder.has_whole_pool, "seems_dead", (int)holder.seems_dead));
    return list;
}

/* With no `status`, prints the volumes alone. */
static int print_json(hr_pool *pool, hr_pool_status *status) {
    json_t *value = volumes_of(pool);
    if (status)
        value =
            json_pack("{ss si sI ss sI sI si si sb so so so}", "id", status->id, "format",
                      (int)status->format, "epoch", (json_int_t)status->epoch, "health",
                      healths[status->health], "bytes", (json_int_t)status->bytes, "free_bytes",
                      (json_int_t)status->free_bytes, "lease_ms", (int)status->lease_ms,
                      "max_writers", (int)status->max_writers, "quorum", (int)status->has_quorum,
                      "holders", holders_of(pool), "members", members_of(pool), "volumes", value);
    return json_output_print(value);
}

#else

static int print_json(hr_pool *pool, hr_pool_status *status) {
    (void)pool;
    (void)status;
    return json_output_check();
}

#endif

/* A name must not steer the terminal. */
static const char *printable(char *text) {
    for (char *at = text; *at; ++at)
        *at = (char)(iscntrl((unsigned char)*at) ? '?' : *at);
    return text;
}

static int wider(int width, const char *text) {
    return (int)strlen(text) > width ? (int)strlen(text) : width;
}

static void print_members(hr_pool *pool, bool is_upgraded) {
    hr_member_status member;
    char sizes[2][POOL_SIZE_BYTES];
    int width = wider(0, "DOMAIN");
    for (uint32_t i = 0; hr_pool_get_member(pool, i, &member, sizeof member) == 0; ++i)
        width = wider(width, member.domain);
    printf(" #  STATE          SIZE        USED  %-*s  MEMBER\n", width, "DOMAIN");
    for (uint32_t i = 0; hr_pool_get_member(pool, i, &member, sizeof member) == 0; ++i) {
        printf("%2u  %-7s  %10s  %10s  %-*s  %s\n", i + 1, states[member.state],
               pool_size_text(member.bytes, sizes[0]), pool_size_text(member.used_bytes, sizes[1]),
               width, *member.domain ? member.domain : "-", printable(member.name));
        if (*member.reason)
            printf("    %s\n    bring it back, or use 'headrace pool replace'\n",
                   printable(member.reason));
        else if (member.behind_bytes)
            printf("    %s await 'headrace pool rebuild'\n",
                   pool_size_text(member.behind_bytes, sizes[0]));
        if (member.is_given_up)
            puts("    it has been given up, and does not count towards the quorum");
        if (is_upgraded && !*member.reason && !member.has_end_labels)
            puts("    it has no labels at its end, where a volume from format 1 lies");
    }
}

static void print_holders(hr_pool *pool) {
    hr_holder_status holder;
    for (uint32_t i = 0; hr_pool_get_holder(pool, i, &holder, sizeof holder) == 0; ++i) {
        fputs("writer: ", stdout);
        if (holder.process)
            printf("process %u ", holder.process);
        if (*holder.host)
            printf("on the host '%s' ", printable(holder.host));
        if (holder.has_whole_pool)
            fputs("has the whole pool", stdout);
        else if (*holder.volume)
            printf("has %s@%" PRIu64 "+%" PRIu64, holder.volume, holder.offset, holder.bytes);
        else
            fputs("has no volume", stdout);
        puts(holder.seems_dead ? ", and seems to have died" : "");
    }
}

int pool_print_volumes(pool_request *request) {
    if (request->json)
        return print_json(request->pool, NULL);
    hr_volume_status volume;
    char sizes[2][POOL_SIZE_BYTES];
    int width = wider(0, "VOLUME");
    for (uint32_t i = 0; hr_pool_get_volume(request->pool, i, &volume, sizeof volume) == 0; ++i)
        width = wider(width, volume.name);
    printf("%-*s  LAYOUT          SIZE        USED  HEALTH\n", width, "VOLUME");
    for (uint32_t i = 0; hr_pool_get_volume(request->pool, i, &volume, sizeof volume) == 0; ++i) {
        printf("%-*s  %-8s  %10s  %10s  %s", width, volume.name, volume.layout,
               pool_size_text(volume.bytes, sizes[0]), pool_size_text(volume.used_bytes, sizes[1]),
               healths[volume.health]);
        if (volume.health == HR_DEGRADED)
            printf(": can lose %d more", volume.spare_losses);
        putchar('\n');
    }
    return 0;
}

int pool_print_status(pool_request *request) {
    hr_pool_status status;
    int result = hr_pool_get_status(request->pool, &status, sizeof status);
    if (result || request->json)
        return result ? result : print_json(request->pool, &status);
    char sizes[2][POOL_SIZE_BYTES];
    printf("pool %s: %s, %s free of %s, format %u, epoch %" PRIu64 "\n", status.id,
           healths[status.health], pool_size_text(status.free_bytes, sizes[0]),
           pool_size_text(status.bytes, sizes[1]), status.format, status.epoch);
    bool is_upgraded = status.format > 1;
    if (!is_upgraded)
        puts("format 1 lacks leases for several writers, labels at the members' ends, and a "
             "history\n"
             "that tells copies apart; the next writer, or 'headrace pool recover', upgrades it");
    else if (status.max_writers == 1)
        puts("it takes one writer at a time; 'headrace pool set --writers' needs free room for "
             "more");
    print_holders(request->pool);
    if (!status.has_quorum)
        puts("no quorum: bring members back, or give them up with 'headrace pool recover --force'");
    putchar('\n');
    print_members(request->pool, is_upgraded);
    if (!status.volume_count)
        return 0;
    putchar('\n');
    return pool_print_volumes(request);
}
