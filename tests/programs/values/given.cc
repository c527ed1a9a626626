/* Each function sleeps, so that its call is slow, and then spoils what it was given. */
#include <cstring>
#include <string>
#include <string_view>
#include <sys/mman.h>
#include <unistd.h>

#define SLOW extern "C" __attribute__((noinline))
#define USE(x) ({ __asm__ volatile("" : : "r"(&(x)) : "memory"); })

struct Point {
	int x, y;
};

struct Order {
	long id;
	const char *item;
	std::string customer;
	Point at;
	char code[8];
	Order *next;
};

struct Wide {
	long a, b, c, d, e, f, g;
	const char *last;
};

struct Device {
	volatile int status, command;
};

SLOW void by_pointer(Order *order, Order *none, Order *wild, Device *device)
{
	usleep(2000);
	USE(none), USE(wild), USE(device);
	order->id = 0;
	order->customer[0] = '#';
}

SLOW void by_reference(std::string &brief, const std::string &lengthy, const int &count)
{
	usleep(2000);
	USE(lengthy), USE(count);
	brief = "spoiled";
}

SLOW void by_value(std::string text, std::string_view view, Wide wide, int after)
{
	usleep(2000);
	USE(view), USE(wide), USE(after);
	text[0] = '#';
	USE(text);
}

SLOW void at_the_edge(const Wide *cut)
{
	usleep(2000);
	USE(cut);
}

std::string __attribute__((noinline)) named(int length)
{
	usleep(2000);
	return std::string(length, 'n');
}

int main(int argc, char **)
{
	Order order = {7, "kettle", "Acme Hardware and Sons, Limited", {1, -2}, "K-1", nullptr};
	std::string brief("a\0b\né\xff\x1b", 8), lengthy(100, 'x');
	Device device = {1, 2};
	int count = 40 + argc;
	char *pages = (char *)mmap(nullptr, 8192, PROT_READ | PROT_WRITE,
	                           MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	by_pointer(&order, nullptr, (Order *)0x10000000000, &device);
	by_reference(brief, lengthy, count);
	by_value("own", std::string_view("viewed only in part", 6), {1, 2, 3, 4, 5, 6, 7, "end"},
	         9);
	munmap(pages + 4096, 4096);
	at_the_edge((Wide *)(pages + 4096 - sizeof(long)));
	return named(29 + argc).size() != 30;
}
