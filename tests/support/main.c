#include "support/groups.h"

int main(int count, char **words) {
    return run_groups(count, words);
}
